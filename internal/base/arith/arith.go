// Package arith has the integer arithmetic that the standard library lacks.
package arith

// CeilDiv returns how many units it takes to cover n, which is not negative.
func CeilDiv(n, unit int) int { return (n + unit - 1) / unit }
