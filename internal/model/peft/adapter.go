// Package peft adds LoRA adapters to a model, merges them into it, and reads and writes them as the PEFT library does.
package peft

import (
	"math"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
)

// The files of an adapter.
const (
	ConfigFile  = "adapter_config.json"
	WeightsFile = "adapter_model.safetensors"
)

// The parts of a stored tensor's name that PEFT adds.
const (
	prefix    = "base_model.model."
	baseLayer = ".base_layer"
	suffixA   = ".lora_A.weight"
	suffixB   = ".lora_B.weight"
)

// settings is what adapter_config.json says of the arithmetic and of what else trains.
type settings struct {
	Rank           int      `json:"r"`
	Alpha          float64  `json:"lora_alpha"`
	Dropout        float64  `json:"lora_dropout"`
	RankStabilized bool     `json:"use_rslora"`
	ModulesToSave  []string `json:"modules_to_save"`
}

func (s settings) scale() float64 {
	if s.RankStabilized {
		return s.Alpha / math.Sqrt(float64(s.Rank))
	}
	return s.Alpha / float64(s.Rank)
}

// Adapter is the LoRAs of one model.
type Adapter struct {
	settings
	model  *family.Model
	layers []*nn.Linear
	pairs  map[*nn.Param]pair // by the weight that they adapt
	start  *Stored            // nil for a new adapter
}

// A pair is the two factors of a layer's update, B·A.
type pair struct {
	a, b       *nn.Param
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
	a := &Adapter{
		settings: settings{o.Rank, o.Alpha, o.Dropout, o.RankStabilized, o.ModulesToSave},
		model:    m, pairs: map[*nn.Param]pair{}, start: start,
	}
	err := checkModulesToSave(m, o)
	if err != nil {
		return nil, err
	}
	if start == nil {
		a.layers, err = selectLayers(m, o, a.ModulesToSave)
	} else {
		a.settings, a.layers = start.settings, start.layers(m)
		a.ModulesToSave = start.modulesToSave(m)
		err = start.checkAgreement(m, o)
	}
	if err != nil {
		return nil, err
	}
	for _, layer := range a.layers {
		down, up := layer.AddLoRA(nn.LoRA{Rank: a.Rank, Scale: a.scale(), Dropout: a.Dropout})
		a.pairs[layer.Weight] = pair{down, up, layer.Transposed()}
	}
	if start != nil {
		err = start.checkTensors(m)
	}
	return a, err
}

// Whole returns the parameters of the modules to save, which train in full.
func (a *Adapter) Whole() []*nn.Param { return within(a.model, a.ModulesToSave) }

// Transposed reports whether the adapted weights are stored as [in out], which PEFT calls fan_in_fan_out.
func (a *Adapter) Transposed() bool { return a.layers[0].Transposed() }

// Tensors lists what WeightsFile must hold: the LoRAs, and every parameter that may differ from the base model's.
// Those are the ones that train, those that the adapter came with, and changed. A tied one is listed under both names.
func (a *Adapter) Tensors(changed []*nn.Param) (tensors []family.Slab) {
	adapted := layerNames(a.layers)
	for _, p := range a.model.Params.All() {
		names := a.model.Names(p)
		if !a.start.Has(names) && len(p.Training()) == 0 && !slices.Contains(changed, p) {
			continue
		}
		for _, name := range names {
			if module, leaf, _ := strings.CutLast(name, "."); slices.Contains(adapted, module) {
				name = module + baseLayer + "." + leaf
			}
			tensors = append(tensors, family.NewSlab(prefix+name, p, "", false))
		}
	}
	return tensors
}
