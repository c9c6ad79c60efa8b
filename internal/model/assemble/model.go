package assemble

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/freeze"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
)

// A Model is a [Spec] that has been built.
type Model struct {
	*family.Model
	*Files
	Spec Spec

	Adapter      *peft.Adapter // nil if the model has none
	StartAdapter *peft.Stored  // where Adapter's weights come from, or nil if it is new
	Matches      []freeze.Match

	notices []string
	packed  map[*nn.Param]bool
}

// Build makes a model from the files. s may differ from the Spec that opened them in how it trains and computes.
func (f *Files) Build(s Spec) (*Model, error) {
	if err := f.checkHead(s); err != nil {
		return nil, err
	}
	built, err := family.LoadAs(f.Base.Dir, f.overrides, s.Working, &s.Head)
	if err != nil {
		return nil, err
	}
	m := &Model{Model: built, Files: f, Spec: s}
	m.Params.SetScope(s.Scope)
	if err := m.chooseWhatTrains(); err != nil {
		return nil, err
	}
	if err := m.quantize(); err != nil {
		return nil, err
	}
	if !s.Masters {
		m.Params.DropMasters()
	}
	if s.NarrowAdapters {
		m.Params.NarrowAdapters()
	}
	if err := m.split(); err != nil {
		return nil, err
	}
	return m, nil
}

// split divides the layers along the tensor axis, and the experts along that and the expert axis.
func (m *Model) split() error {
	s := m.Spec
	if s.TensorRanks > 1 {
		if err := m.Parallelize(config.TensorAxis, s.TensorRanks); err != nil {
			return s.Keys.Errorf("tensor_parallel_size", "%w", err)
		}
	}
	if s.ExpertRanks > 1 && (m.Experts > 0 || !s.Teaches) {
		if err := m.SpreadExperts(mesh.Axis{Name: config.ExpertAxis, Size: s.ExpertRanks, Data: true}); err != nil {
			return s.Keys.Errorf("expert_parallel_size", "%w", err)
		}
	}
	return nil
}

func (m *Model) chooseWhatTrains() (err error) {
	var whole []*nn.Param
	s := m.Spec
	switch {
	case s.Teaches:
		for _, p := range m.Params.All() {
			p.Freeze()
		}
		return nil
	case s.Adapted:
		m.StartAdapter = m.adapter
		m.Adapter, err = peft.Attach(m.Model, peft.Options{LoRAOptions: s.LoRA, Origins: s.Keys}, m.StartAdapter)
		if err != nil {
			return err
		}
		whole = m.Adapter.Whole()
	case len(s.Unfrozen) == 0:
		return nil
	case m.HasNewHead(): // it would be of no use as it starts
		whole = m.Classifier()
	}
	m.Matches, m.notices, err = freeze.Apply(m.Model, s.Unfrozen, s.Keys, whole, m.Added)
	return err
}

// Remark tells of choices that are allowed, but may not be what the user meant.
func (m *Model) Remark(at site.Site) {
	keys := m.Spec.Keys
	for _, message := range m.notices {
		at.Notice(keys.Errorf("unfrozen_parameters", "%s", message).Error())
	}
	if m.Adapter != nil && m.Spec.LoRA.FanInFanOut && !m.Adapter.Transposed() {
		at.Notice(keys.Errorf("lora_fan_in_fan_out", "it has no effect, since no weight here is transposed").Error())
	}
	if m.Adapter != nil {
		for _, message := range m.Adapter.Notices() {
			at.Notice(message)
		}
	}
	m.remarkOnContext(at)
	if m.Head.IsClassifier() {
		m.remarkOnHead(at)
	} else {
		m.remarkOnStops(at)
	}
	m.remarkOnQuantization(at)
	for _, table := range m.ExtendedTables() {
		covers := func(r graph.Range) bool { return r.Start <= m.Added.Start && m.Added.End <= r.End }
		if !slices.ContainsFunc(table.Training(), covers) {
			at.Warning(keys.Errorf(m.Spec.tokensKey(), "new tokens' rows are frozen in %s, so they are not learnt; "+
				"add `^%[1]s$[new]` to unfrozen_parameters", table.Name()).Error())
		}
	}
}

// ExtendedTables returns the parameters that have rows for new tokens.
func (m *Model) ExtendedTables() []*nn.Param {
	if m.Added.Start == m.Added.End {
		return nil
	}
	return m.Tables()
}

// Parameters counts the model's elements, and those of them that train.
func (m *Model) Parameters() (all, trainable int64) {
	for _, p := range m.Params.All() {
		all += int64(p.Shape().Len())
		trainable += trainingElements(p)
	}
	return all, trainable
}

// HasFrozenRows reports whether some rows of p, or all, do not train.
func HasFrozenRows(p *nn.Param) bool { return trainingElements(p) < int64(p.Shape().Len()) }

func trainingElements(p *nn.Param) (count int64) {
	for _, rows := range p.Training() {
		count += int64(rows.End-rows.Start) * int64(p.Shape()[1:].Len())
	}
	return count
}
