// Package units writes sizes, counts and durations for people to read.
package units

import (
	"fmt"
	"strconv"
	"time"
)

// Bytes returns a size such as "512 B" or "2.05 GiB".
func Bytes(n int64) string {
	return scaled(float64(n), 1024, " B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB")
}

// Count returns a number such as "980" or "135M".
func Count(n int64) string { return scaled(float64(n), 1000, "", "K", "M", "B", "T") }

// Plural returns an exact number of things, such as "1 row" or "980 rows".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// FLOPs returns an amount of arithmetic such as "880 GFLOP".
func FLOPs(n float64) string {
	return scaled(n, 1000, " FLOP", " kFLOP", " MFLOP", " GFLOP", " TFLOP", " PFLOP", " EFLOP", " ZFLOP")
}

// scaled writes x to three digits in the first unit that keeps it below 1000. The first unit is for whole numbers.
func scaled(x, base float64, units ...string) string {
	unit := 0
	for ; x >= 999.5 && unit < len(units)-1; unit++ {
		x /= base
	}
	decimals := 0
	switch {
	case unit > 0 && x < 9.995:
		decimals = 2
	case unit > 0 && x < 99.95:
		decimals = 1
	}
	return strconv.FormatFloat(x, 'f', decimals, 64) + units[unit]
}

// Duration returns the two largest parts of d, such as "42s", "3m05s" or "26h10m".
func Duration(d time.Duration) string {
	switch seconds := int64(d.Round(time.Second) / time.Second); {
	case seconds < 60:
		return fmt.Sprintf("%ds", seconds)
	case seconds < 3600:
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	default:
		return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
	}
}
