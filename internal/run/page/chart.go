package page

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// The plot's edges, within the template's view box.
const left, right, top, bottom = 56, 548, 10, 196

// A chart is series laid out for the template.
type chart struct {
	Title, Note    string
	XTicks, YTicks []tick
	Lines          []line
}

type tick struct {
	At   float64
	Text string
}

type line struct {
	Name, Latest string
	Path, Band   string // of the means, and around the extremes
	Dots         []point
	Readings     string // for the pointer: x, y, step and value of each bucket
}

type point struct{ X, Y float64 }

// An axis maps values to the view box.
type axis struct {
	low, high, from, to float64
	logarithmic         bool
}

func (a axis) at(value float64) float64 {
	share := (value - a.low) / (a.high - a.low)
	if a.logarithmic {
		share = math.Log(value/a.low) / math.Log(a.high/a.low)
	}
	return math.Round(10*(a.from+share*(a.to-a.from))) / 10
}

// ticks returns about five round values, which are no closer than least.
func (a axis) ticks(least float64) (ticks []tick) {
	value := func(i float64) float64 { return math.Pow(10, i) }
	low, high := math.Log10(a.low), math.Log10(a.high)
	if a.logarithmic {
		least = 1
	} else {
		value, low, high = func(i float64) float64 { return i }, a.low, a.high
	}
	step := max(least, roundStep((high-low)/5))
	for i := math.Ceil(low / step); i*step <= high; i++ {
		ticks = append(ticks, tick{a.at(value(i * step)), format(value(i*step), 6)})
	}
	return ticks
}

// roundStep returns the least of 1, 2 and 5 times a power of ten that is at least x.
func roundStep(x float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(x)))
	for _, times := range []float64{1, 2, 5} {
		if times*unit >= x {
			return times * unit
		}
	}
	return 10 * unit
}

func format(x float64, digits int) string {
	switch size := math.Abs(x); {
	case size == 0:
		return "0"
	case size >= 1e4 && size < 1e6:
		return format(x/1e3, digits) + "k"
	case size >= 1e6 && size < 1e9:
		return format(x/1e6, digits) + "M"
	case size < 1e-3:
		mantissa, exponent, _ := strings.Cut(strconv.FormatFloat(x, 'e', digits-1, 64), "e")
		return strings.TrimRight(strings.TrimRight(mantissa, "0"), ".") + "e" + strings.Replace(exponent, "-0", "-", 1)
	}
	return strconv.FormatFloat(x, 'g', digits, 64)
}

// valueAxis spans all the series, from 0 if asked to, or else in powers of ten if they range widely.
func valueAxis(series []*Series, fromZero bool) axis {
	a := axis{low: math.Inf(1), high: math.Inf(-1), from: bottom, to: top}
	for _, s := range series {
		for _, b := range s.buckets {
			a.low, a.high = min(a.low, b.low), max(a.high, b.high)
		}
	}
	a.logarithmic = !fromZero && a.low > 0 && a.high > 100*a.low
	if a.logarithmic {
		return a
	}
	margin := max(a.high-a.low, 1e-3*math.Abs(a.high)) / 20
	if margin == 0 {
		margin = 1
	}
	a.low, a.high = max(a.low-margin, min(a.low, 0)), a.high+margin
	if fromZero {
		a.low = 0
	}
	return a
}

func newChart(title string, steps int, fromZero bool, series ...*Series) chart {
	c, x, y := chart{Title: title}, axis{high: float64(max(steps, 1)), from: left, to: right}, valueAxis(series, fromZero)
	for _, s := range series {
		if len(s.buckets) == 0 {
			continue
		}
		c.Lines = append(c.Lines, newLine(s, x, y))
		if s.halved > 0 {
			c.Note = fmt.Sprintf("(each point is the mean of %d values, and the band shows their range)", 1<<s.halved)
		}
	}
	if len(c.Lines) > 0 {
		c.XTicks, c.YTicks = x.ticks(1), y.ticks(0)
	}
	return c
}

func newLine(s *Series, x, y axis) line {
	const mostDots = 40
	l := line{Name: s.Name, Latest: s.Latest()}
	var means, highs, lows, readings []string
	for i, b := range s.buckets {
		p, mirror := point{x.at(b.step()), y.at(b.mean())}, s.buckets[len(s.buckets)-1-i]
		if len(s.buckets) <= mostDots {
			l.Dots = append(l.Dots, p)
		}
		means = append(means, fmt.Sprint(p.X, p.Y))
		highs = append(highs, fmt.Sprint(p.X, y.at(b.high)))
		lows = append(lows, fmt.Sprint(x.at(mirror.step()), y.at(mirror.low)))
		readings = append(readings, fmt.Sprintf("%v %v %.0f %s", p.X, p.Y, b.step(), format(b.mean(), 4)))
	}
	l.Path, l.Readings = strings.Join(means, ","), strings.Join(readings, ",")
	if s.halved > 0 {
		l.Band = strings.Join(append(highs, lows...), ",")
	}
	return l
}
