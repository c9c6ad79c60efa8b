// Package peft adds LoRA adapters to a model, merges them into it, and reads and writes them as the PEFT library does.
package peft

import (
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
)

// The files of an adapter.
const (
	ConfigFile  = "adapter_config.json"
	WeightsFile = "adapter_model.safetensors"
)

// settings is what adapter_config.json says of the arithmetic and of what else trains.
type settings struct {
	Rank           int      `json:"r"`
	Alpha          float64  `json:"lora_alpha"`
	Dropout        float64  `json:"lora_dropout"`
	RankStabilized bool     `json:"use_rslora"`
	ModulesToSave  []string `json:"modules_to_save"`

	Ranks  patterns[int]     `json:"rank_pattern,omitzero"`
	Alphas patterns[float64] `json:"alpha_pattern,omitzero"`
}

func (s settings) scale(rank int, alpha float64) float64 {
	if s.RankStabilized {
		return alpha / math.Sqrt(float64(rank))
	}
	return alpha / float64(rank)
}

// Adapter is the LoRAs of one model.
type Adapter struct {
	settings
	model   *family.Model
	targets []target
	pairs   map[*nn.Param]pair // by the weight that they adapt
	start   *Stored            // nil for a new adapter
}

// A pair is the two factors of a weight's update, scale·B·A. Stacked experts have one of each for every expert.
type pair struct {
	a, b       *nn.Param
	scale      float64
	transposed bool
}

// Options is the adapter that a user asks for.
type Options struct {
	config.LoRAOptions
	config.Origins
}

// Attach adapts the model as the options say. If start is not nil, the adapter is that one, and it is an error for
// the options to say otherwise. Attach freezes nothing.
func Attach(m *family.Model, o Options, start *Stored) (*Adapter, error) {
	if err := checkModulesToSave(m, o); err != nil {
		return nil, err
	}
	o.ModulesToSave = withClassifier(m, o.ModulesToSave)
	a := &Adapter{
		settings: settings{
			Rank: o.Rank, Alpha: o.Alpha, Dropout: o.Dropout, RankStabilized: o.RankStabilized, ModulesToSave: o.ModulesToSave,
		},
		model: m, pairs: map[*nn.Param]pair{}, start: start,
	}
	if start == nil {
		if err := a.choose(o); err != nil {
			return nil, err
		}
		return a, a.addPairs()
	}
	a.settings, a.targets = start.settings, start.targets(m)
	a.ModulesToSave = withClassifier(m, start.modulesToSave(m))
	if err := start.checkAgreement(m, o); err != nil {
		return nil, err
	}
	if err := a.addPairs(); err != nil {
		return nil, fmt.Errorf("%s: %w", start.path(ConfigFile), err)
	}
	return a, start.checkTensors(m)
}

// choose sets the targets of a new adapter.
func (a *Adapter) choose(o Options) error {
	chosen, err := selectTargets(a.model, o, a.ModulesToSave)
	if err != nil {
		return err
	}
	a.targets = chosen.targets
	if parameters := only(a.targets, target.isParameter); len(parameters) > 0 && a.Dropout > 0 {
		return o.Errorf("lora_dropout", "it must be 0 to adapt experts or a router, such as %s, or PEFT could not load the "+
			"adapter; set it to 0, or list only other layers in %s", parameters[0].name(), targetsKey)
	}
	if chosen.joinsGateAndUp { // one pair stands for two, each of the usual rank and scale
		const regex = `.*\.` + gateUpLeaf
		a.Ranks, a.Alphas = patterns[int]{{regex, 2 * a.Rank}}, patterns[float64]{{regex, 2 * a.Alpha}}
	}
	return nil
}

func (a *Adapter) addPairs() error {
	names := targetNames(a.targets)
	ranks, err := a.Ranks.valuesFor(names, a.Rank)
	if err != nil {
		return fmt.Errorf("rank_pattern has %w", err)
	}
	alphas, err := a.Alphas.valuesFor(names, a.Alpha)
	if err != nil {
		return fmt.Errorf("alpha_pattern has %w", err)
	}
	for _, t := range a.targets {
		rank := ranks[t.name()]
		p := pair{scale: a.scale(rank, alphas[t.name()]), transposed: t.isLayer() && t.layer.Transposed()}
		p.a, p.b = t.addLoRA(nn.LoRA{Rank: rank, Scale: p.scale, Dropout: a.Dropout})
		if t.weight.IsFixed() { // PEFT adapts it too, but no gradient reaches the pair
			p.a.Fix()
			p.b.Fix()
		}
		a.pairs[t.weight] = p
	}
	return nil
}

// Notices tells of what a new adapter leaves out, though the user may expect it.
func (a *Adapter) Notices() (notices []string) {
	experts := a.model.Params.AllExperts()
	isAdapted := func(e *nn.Experts) bool { return a.pairs[e.Weight].a != nil || len(e.Weight.Training()) > 0 }
	if a.start == nil && len(experts) > 0 && !slices.ContainsFunc(experts, isAdapted) {
		notices = append(notices, "the routed experts get no adapter; "+expertsRemedy(a.model))
	}
	return notices
}

// Whole returns the parameters of the modules to save, which train in full.
func (a *Adapter) Whole() []*nn.Param { return within(a.model, a.ModulesToSave) }

// Transposed reports whether the adapted weights are stored as [in out], which PEFT calls fan_in_fan_out.
func (a *Adapter) Transposed() bool { return a.pairs[a.targets[0].weight].transposed }
