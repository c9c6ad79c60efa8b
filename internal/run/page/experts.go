package page

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A Load counts the tokens that chose each expert of each layer.
type Load struct {
	Layers      []int // those that have experts
	first, last int   // of the steps counted
	counts      []float64
}

// Add counts a step of that many tokens, given the share of them that chose each expert, layer by layer.
func (l *Load) Add(step, tokens int, shares []float32) {
	if l.counts == nil {
		l.first, l.counts = step, make([]float64, len(shares))
	}
	l.last = step
	for i, share := range shares {
		l.counts[i] += float64(share) * float64(tokens)
	}
}

// A heatMap is a Load laid out for the template. It has a path for each shade, since an element for each of a large model's
// experts would take megabytes.
type heatMap struct {
	First, Last           int
	Rows, Columns, Height int
	Summary               string
	Shades                []shade
	Layers, Percents      string // for the pointer: each row's layer, and each expert's part of an even share
}

// A shade is for the experts whose load, in even shares, is below a bound and not below the last shade's.
type shade struct {
	Name    string
	below   float64
	Colour  int
	Opacity float64
	Path    string
}

func shades() []shade {
	const cold, hot, plain = 0, 1, 5
	return []shade{
		{Name: "under 0.25×", below: 0.25, Colour: cold, Opacity: 1}, {Name: "to 0.5×", below: 0.5, Colour: cold, Opacity: 0.6},
		{Name: "to 0.8×", below: 0.8, Colour: cold, Opacity: 0.3}, {Name: "even", below: 1.25, Colour: plain, Opacity: 0.15},
		{Name: "to 2×", below: 2, Colour: hot, Opacity: 0.3}, {Name: "to 4×", below: 4, Colour: hot, Opacity: 0.6},
		{Name: "more", below: math.Inf(1), Colour: hot, Opacity: 1},
	}
}

// inEvenShares returns each expert's count as a multiple of the mean of its layer.
func (l *Load) inEvenShares(experts int) (loads []float64) {
	for layer := range slices.Chunk(l.counts, experts) {
		total := 0.0
		for _, count := range layer {
			total += count
		}
		for _, count := range layer {
			loads = append(loads, count*float64(experts)/max(1, total))
		}
	}
	return loads
}

// draw returns nil if nothing has been counted.
func (l *Load) draw() *heatMap {
	const rowHeight, mostHeight = 20, 400
	if len(l.counts) == 0 {
		return nil
	}
	rows, columns := len(l.Layers), len(l.counts)/len(l.Layers)
	h := &heatMap{
		First: l.first, Last: l.last, Rows: rows, Columns: columns, Height: min(rows*rowHeight, mostHeight),
		Shades: shades(), Layers: strings.Trim(fmt.Sprint(l.Layers), "[]"),
	}
	loads, unused := l.inEvenShares(columns), 0
	paths, percents := make([]strings.Builder, len(h.Shades)), make([][]string, rows)
	for i, load := range loads {
		row, path := i/columns, &paths[slices.IndexFunc(h.Shades, func(s shade) bool { return load < s.below })]
		fmt.Fprintf(path, "M%d %d.5h1", i%columns, row)
		percents[row] = append(percents[row], strconv.Itoa(int(math.Round(100*load))))
		if load == 0 {
			unused++
		}
	}
	for i := range h.Shades {
		h.Shades[i].Path = paths[i].String()
	}
	lines := make([]string, rows)
	for row := range lines {
		lines[row] = strings.Join(percents[row], " ")
	}
	busiest := slices.Index(loads, slices.Max(loads))
	h.Percents = strings.Join(lines, ",")
	h.Summary = fmt.Sprintf("The busiest is expert %d of layer %d, with %s times an even share. "+
		"Experts that no token chose: %d of %d.",
		busiest%columns, l.Layers[busiest/columns], format(loads[busiest], 3), unused, len(loads))
	return h
}
