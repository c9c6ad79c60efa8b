// Package page draws a run as one HTML file that needs nothing else, not even its script.
package page

import (
	"embed"
	"html/template"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/config"
)

// State is how a run stands.
type State string

// The states. The page of a run that is Training reloads itself.
const (
	Training State = "Training"
	Finished State = "Finished"
	Stopped  State = "Stopped"
)

// A Run is all that the page shows.
type Run struct {
	Model, Setup         string
	State                State
	Step, Steps, Skipped int
	Runtime              time.Duration
	Updated              time.Time

	Data    []DataSet
	Answers Answers

	Loss, GradNorm, LearningRate, TokensPerSecond Series
	evaluations                                   []*Series

	measures map[string]*[2]Series // the objective's others, in training and in evaluation

	// These are shown only if they have values, as for a mixture of experts.
	Balance, Imbalance Series
	Experts            Load

	// Memory is the plan for a rank, and Resident the most that rank 0's process has been seen to hold.
	Memory   []Share
	Resident int64
	Settings []config.Setting
}

// A DataSet says what became of the rows of one.
type DataSet struct {
	Name  string
	Facts []string
	// Suspect marks a test set that has rows which are trained on.
	Suspect bool
}

// A Share is the memory for one purpose.
type Share struct {
	Name  string
	Bytes int64
}

// Evaluation returns the series of the evaluation loss with that name.
func (r *Run) Evaluation(name string) *Series {
	i := slices.IndexFunc(r.evaluations, func(s *Series) bool { return s.Name == name })
	if i < 0 {
		i, r.evaluations = len(r.evaluations), append(r.evaluations, &Series{Name: name})
	}
	return r.evaluations[i]
}

// Measure returns the series of one of the objective's other measures. Each gets a chart.
func (r *Run) Measure(name string, evaluated bool) *Series {
	if r.measures == nil {
		r.measures = map[string]*[2]Series{}
	}
	if r.measures[name] == nil {
		r.measures[name] = &[2]Series{{Name: name}, {Name: "eval_" + name}}
	}
	if evaluated {
		return &r.measures[name][1]
	}
	return &r.measures[name][0]
}

//go:embed *.html
var sources embed.FS

var layout = sync.OnceValue(func() *template.Template {
	const colours = 6
	return template.Must(template.New("page.html").Funcs(template.FuncMap{
		"bytes": units.Bytes, "duration": units.Duration, "colour": func(i int) int { return i % colours },
		"abridge": abridge,
	}).ParseFS(sources, "*.html"))
})

// mainScores are the measures that say best whether the model does its task, so they come first.
var mainScores = []string{"exact_match", "reward"}

// A tile shows the latest value of a series at the top of the page.
type tile struct {
	Title string
	*Series
}

// Write writes the page.
func (r *Run) Write(w io.Writer) error {
	view := struct {
		*Run
		Tiles   []tile
		Charts  []chart
		Planned int64
		Heat    *heatMap
	}{Run: r, Heat: r.Experts.draw(), Tiles: r.tiles(), Charts: r.charts()}
	for _, share := range r.Memory {
		view.Planned += share.Bytes
	}
	return layout().Execute(w, view)
}

// tiles leaves out the evaluation loss of a run that has only scores.
func (r *Run) tiles() (tiles []tile) {
	for _, name := range mainScores {
		for i := range 2 {
			if both := r.measures[name]; both != nil && len(both[i].buckets) > 0 {
				tiles = append(tiles, tile{both[i].Name, &both[i]})
			}
		}
	}
	if len(r.evaluations) > 0 {
		return append([]tile{{"Evaluation loss", r.evaluations[0]}}, tiles...)
	} else if len(tiles) == 0 {
		return []tile{{"Evaluation loss", new(Series)}}
	}
	return tiles
}

func (r *Run) charts() []chart {
	var first, last []chart
	for _, name := range slices.Sorted(maps.Keys(r.measures)) {
		c := newChart(name, r.Steps, false, &r.measures[name][0], &r.measures[name][1])
		if slices.Contains(mainScores, name) {
			first = append(first, c)
		} else {
			last = append(last, c)
		}
	}
	losses := []chart{newChart("Loss", r.Steps, false, &r.Loss)}
	if len(r.evaluations) > 0 || len(first) == 0 {
		losses = append(losses, newChart("Evaluation loss", r.Steps, false, r.evaluations...))
	}
	experts := slices.DeleteFunc([]chart{
		newChart("Balancing loss", r.Steps, false, &r.Balance),
		newChart("Busiest expert's load, in even shares", r.Steps, false, &r.Imbalance),
	}, func(c chart) bool { return len(c.Lines) == 0 })
	return slices.Concat(first, losses, []chart{
		newChart("Gradient norm", r.Steps, false, &r.GradNorm), newChart("Learning rate", r.Steps, true, &r.LearningRate),
		newChart("Tokens per second", r.Steps, true, &r.TokensPerSecond),
	}, last, experts)
}
