// Package freeze decides which rows of a model train, from the patterns of unfrozen_parameters. It looks only at names
// and logical shapes.
package freeze

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/suggest"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
)

// Selection is rows of a parameter.
type Selection struct {
	Param *nn.Param
	Rows  graph.Range
}

// Match is what one pattern selects.
type Match struct {
	Pattern  string
	Selected []Selection
	ranged   bool
}

// Apply freezes all of the model but its adapters, the parameters in whole, and what the patterns select.
// added is the rows of the new tokens. As in axolotl, ranges add up, and a parameter that is given any trains only
// those; the notices tell where that narrows another choice.
func Apply(m *family.Model, patterns []string, keys config.Origins, whole []*nn.Param, added graph.Range) (
	matches []Match, notices []string, err error,
) {
	var problems []error
	for i, text := range patterns {
		match, err := resolve(m, text, added)
		if err != nil {
			problems = append(problems, keys.Errorf(fmt.Sprintf("unfrozen_parameters[%d]", i), "`%s`: %w", text, err))
		}
		matches = append(matches, match)
	}
	if len(problems) > 0 {
		return nil, nil, errors.Join(problems...)
	}
	notices, err = unfreezeOnly(m, matches, whole)
	return matches, notices, err
}

func unfreezeOnly(m *family.Model, matches []Match, whole []*nn.Param) (notices []string, err error) {
	ranges, whole := map[*nn.Param][]graph.Range{}, slices.Clone(whole)
	for _, match := range matches {
		for _, s := range match.Selected {
			if match.ranged {
				ranges[s.Param] = append(ranges[s.Param], s.Rows)
			} else {
				whole = append(whole, s.Param)
			}
		}
	}
	for _, p := range m.Params.All() {
		p.Freeze()
		chosen := slices.Contains(whole, p)
		if p.IsFixed() || !p.IsAdapter() && !chosen && ranges[p] == nil {
			continue
		}
		if err := p.Unfreeze(ranges[p]...); err != nil {
			return nil, err
		}
		if chosen && p.Training()[0] != allRows(p) {
			notices = append(notices, p.Name()+" is selected both whole and by a range of rows, and only the range trains; "+
				"remove the range to train all of it")
		}
	}
	return notices, nil
}

func resolve(m *family.Model, text string, added graph.Range) (Match, error) {
	pat, err := parse(text)
	if err != nil {
		return Match{}, err
	}
	match, byName := Match{Pattern: text, ranged: pat.ranged()}, m.ByName()
	var fixed *nn.Param
	for _, p := range m.Params.All() {
		found, err := pat.regex.Select(namesOf(m, p, byName, pat.prefixed))
		if err != nil {
			return Match{}, err
		}
		if len(found) == 0 || p.IsAdapter() && pat.ranged() { // an adapter always trains whole
			continue
		}
		if p.IsFixed() {
			fixed = p
			continue
		}
		rows, err := pat.rowsOf(m, p, added)
		if err != nil {
			return Match{}, err
		}
		match.Selected = append(match.Selected, Selection{p, rows})
	}
	switch {
	case len(match.Selected) > 0:
		return match, nil
	case fixed != nil:
		return Match{}, fmt.Errorf("it matches only tensors such as %s, which the model stores but never trains; remove it",
			fixed.Name())
	}
	return Match{}, fmt.Errorf("it matches no parameter; %s", advise(m, text))
}

// namesOf adds to a parameter's names the one that PEFT gives it inside an adapted layer, those inside a multimodal
// wrapper, and perhaps each with PEFT's prefix.
func namesOf(m *family.Model, p *nn.Param, byName map[string]*nn.Param, prefixed bool) []string {
	names := m.Names(p)
	if layer, leaf, _ := strings.CutLast(p.Name(), "."); byName[layer+".lora_A.weight"] != nil {
		names = append(names, layer+".base_layer."+leaf)
	}
	for _, name := range slices.Clone(names) {
		names = append(names, m.Aliases(name)[1:]...)
	}
	if prefixed {
		for _, name := range slices.Clone(names) {
			names = append(names, peftPrefix+name)
		}
	}
	return names
}

func allRows(p *nn.Param) graph.Range { return graph.Range{End: p.Shape()[0]} }

func (p pattern) rowsOf(m *family.Model, param *nn.Param, added graph.Range) (graph.Range, error) {
	all := allRows(param)
	switch {
	case p.newRows && !slices.Contains(m.Tables(), param):
		return all, fmt.Errorf("it matches %s, whose rows are not tokens; [new] is for the embedding and the head",
			param.Name())
	case p.newRows && added.Start == added.End:
		return all, errors.New("[new] selects nothing, as no token is added; list new ones in tokens or special_tokens")
	case p.newRows:
		return added, nil
	case p.rows == nil:
		return all, nil
	}
	count, unit := all.End, "rows"
	if param.Experts() > 0 { // the first dimension of transformers' tensor
		count, unit = param.Experts(), "experts"
	}
	span, rowsEach := *p.rows, all.End/count
	if span.End == toEnd {
		span.End = count
	}
	if span.Start >= count || span.End > count {
		return all, fmt.Errorf("the range goes past the end of %s, which has %d %s", param.Name(), count, unit)
	}
	return graph.Range{Start: span.Start * rowsEach, End: span.End * rowsEach}, nil
}

// advise names what a pattern that matches nothing may have meant.
func advise(m *family.Model, text string) string {
	if parts := trailingRange.FindStringSubmatch(text); parts != nil {
		text = parts[1]
	}
	literal := strings.NewReplacer("^", "", "$", "", `\`, "").Replace(text)
	names := slices.Sorted(maps.Keys(m.ByName()))
	if i := slices.IndexFunc(names, func(name string) bool { return strings.Contains(name, literal) }); i >= 0 {
		return fmt.Sprintf("a pattern must match from the start of a name, such as %s", names[i])
	}
	var starts []string
	for _, name := range names {
		for i, r := range name + "." {
			if r == '.' {
				starts = append(starts, name[:i])
			}
		}
	}
	if near := suggest.Nearest(literal, starts); near != "" {
		return "did you mean " + near + "?"
	}
	input, _ := m.Embeddings()
	inLayer := slices.IndexFunc(names, func(name string) bool { return m.LayerOf(name) == 0 })
	return fmt.Sprintf("this model has names such as %s and %s", input.Name(), names[max(0, inLayer)])
}
