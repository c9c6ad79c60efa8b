// Package arith has the arithmetic that the standard library lacks.
package arith

import "math"

// CeilDiv returns how many units it takes to cover n, which is not negative.
func CeilDiv(n, unit int) int { return (n + unit - 1) / unit }

// IsFinite reports whether x is neither infinite nor NaN.
func IsFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
