package peft

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/nn"
)

// Stored describes an adapter in a folder. It holds no file open.
type Stored struct {
	storedConfig
	dir          string
	isCheckpoint bool
	tensors      map[string]safetensors.Info // by the names of their parameters
}

// Inspect reads the config and the tensors' headers of the adapter for m in dir, which may be a checkpoint.
func Inspect(dir string, m *family.Model) (*Stored, error) {
	s := &Stored{dir: dir, isCheckpoint: checkpoint.Is(dir), tensors: map[string]safetensors.Info{}}
	text, err := textfile.Read(s.path(ConfigFile), maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a local folder with an %s", dir, ConfigFile)
	} else if err != nil {
		return nil, err
	}
	s.storedConfig, err = parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.path(ConfigFile), err)
	}
	if _, err := os.Lstat(s.path(WeightsFile)); errors.Is(err, fs.ErrNotExist) && !s.isCheckpoint {
		return nil, fmt.Errorf("%s has no %s, and shoal does not read pickles; save it again with PEFT's save_pretrained",
			dir, WeightsFile)
	}
	r, err := s.Open()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.index(m, r.Tensors()), r.Close()); err != nil {
		return nil, err
	}
	return s, s.checkHead(m)
}

// index gives each tensor the name of its parameter.
func (s *Stored) index(m *family.Model, tensors []safetensors.Info) error {
	params := map[string]string{} // by the keys of the experts' pairs
	if !s.isCheckpoint {
		experts := only(allTargets(m), func(t target) bool {
			return t.experts != nil && anyIsTarget(m.Aliases(t.name()), s.Parameters)
		})
		for name, key := range keys(m, experts) {
			params[key] = name
		}
	}
	for _, info := range tensors {
		key := m.FullName(strings.TrimPrefix(info.Name, prefix))
		if isSpare(info.Name) || m.Head.IsClassifier() && family.IsLanguageHead(key) {
			continue
		}
		name := cmp.Or(params[key], strings.ReplaceAll(key, baseLayer, ""))
		if params[key] == "" && strings.Contains(key, baseLayer+".lora_") {
			name = key // which no parameter has
		}
		if other, taken := s.tensors[name]; taken {
			return fmt.Errorf("%s has both %.120q and %.120q, which name the same parameter; save the adapter again",
				s.path(WeightsFile), other.Name, info.Name)
		}
		s.tensors[name] = info
	}
	return nil
}

// slab returns how the adapter holds p under that name. A checkpoint has every parameter in its own shape.
func (s *Stored) slab(m *family.Model, name string, p *nn.Param) family.Slab {
	if s.isCheckpoint {
		return family.NewSlab(name, p, "", false)
	}
	return slabOf(m, name, p)
}

// isSpare reports whether a stored tensor has no part in the adapter's output. After a resize PEFT also stores its
// wrapper's two copies of a module to save. VeLoRA and MonteCLoRA store tensors that only serve their training.
func isSpare(name string) bool {
	return isInside(name+".", []string{".original_module", ".modules_to_save", ".lora_velora_embed", ".lora_monteclora_sampler"})
}

func (s *Stored) path(file string) string { return filepath.Join(s.dir, file) }

// Has reports whether the adapter has a tensor for the parameter with those names. A nil adapter has none.
func (s *Stored) Has(names []string) bool {
	_, ok := s.find(names)
	return ok
}

// find returns the tensor of a parameter with those names. A nil adapter has none.
func (s *Stored) find(names []string) (safetensors.Info, bool) {
	for _, name := range names {
		if s != nil && s.tensors[name].Name != "" {
			return s.tensors[name], true
		}
	}
	return safetensors.Info{}, false
}

// Vocabulary returns the rows of the embedding or the head that the adapter came with, or 0 if it has neither.
func (s *Stored) Vocabulary(m *family.Model) int {
	input, head := m.Embeddings()
	if info, ok := s.find(slices.Concat(m.Names(input), m.Names(head))); ok && len(info.Shape) > 0 {
		return info.Shape[0]
	}
	return 0
}

// Unties reports whether the model's head is tied, but differs from its embedding under this adapter. That is so
// once PEFT has trained a copy of either.
func (s *Stored) Unties(m *family.Model) (bool, error) {
	input, head := m.Embeddings()
	if m.IsTied() && s.isCheckpoint { // which has a tied table only under its first name
		return s.Has(m.Names(head)[1:]), nil
	}
	if !m.IsTied() || s.KeepsTies || !slices.Contains(within(m, s.modulesToSave(m)), input) {
		return false, nil
	}
	names := m.Names(input)
	a, b := s.tensors[names[0]], s.tensors[names[1]]
	if len(a.Shape) != 2 || !slices.Equal(a.Shape, b.Shape) {
		return true, nil
	}
	r, err := s.Open()
	if err != nil {
		return false, err
	}
	same, err := sameMatrix(r, a, b)
	return !same, errors.Join(err, r.Close())
}

// modulesToSave returns modules_to_save as the PEFT that saved the adapter took it. If the adapter lacks a tensor that a
// name would cover, the name gives way to the modules that it matches wholly.
func (s *Stored) modulesToSave(m *family.Model) (names []string) {
	lacks := func(p *nn.Param) bool { return !s.Has(m.Names(p)) && !p.IsFixed() }
	for _, name := range s.ModulesToSave {
		covered := within(m, []string{name})
		if !slices.ContainsFunc(covered, lacks) {
			names = append(names, name)
			continue
		}
		for _, p := range covered {
			if slices.ContainsFunc(m.Names(p), func(param string) bool { return isWhollyInside(param, []string{name}) }) {
				names = append(names, moduleOf(p.Name()))
			}
		}
	}
	return slices.Compact(names)
}

func (s *Stored) targets(m *family.Model) []target {
	return only(allTargets(m), func(t target) bool { return s.Has([]string{t.stem() + suffixA, t.stem() + suffixB}) })
}

// checkAgreement returns an error for each key that is set to something other than the adapter has.
func (s *Stored) checkAgreement(m *family.Model, o Options) error {
	var conflicts []error
	compare := func(key string, same bool, ours any, field string, theirs any) {
		if o.IsSet(key) && !same {
			conflicts = append(conflicts, o.Errorf(key, "%.200s conflicts with %s in %s, which is %.200s; "+
				"remove the key, or name another adapter", fmt.Sprint(ours), field, s.path(ConfigFile), fmt.Sprint(theirs)))
		}
	}
	saved := withClassifier(m, s.modulesToSave(m))
	compare("lora_r", o.Rank == s.Rank, o.Rank, "r", s.Rank)
	compare("lora_alpha", o.Alpha == s.Alpha, o.Alpha, "lora_alpha", s.Alpha)
	compare("lora_dropout", o.Dropout == s.Dropout, o.Dropout, "lora_dropout", s.Dropout)
	compare("peft_use_rslora", o.RankStabilized == s.RankStabilized, o.RankStabilized, "use_rslora", s.RankStabilized)
	asked := within(m, o.ModulesToSave)
	compare(savedKey, slices.Equal(asked, within(m, saved)) || slices.Equal(asked, within(m, s.ModulesToSave)),
		o.ModulesToSave, "modules_to_save", s.ModulesToSave)
	key := choosingKey(o)
	if key == "" && len(o.Parameters) == 0 {
		return errors.Join(conflicts...)
	}
	chosen, err := selectTargets(m, o, saved)
	if err != nil {
		return err
	}
	trains := func(t target) bool { return t.isLayer() && !t.weight.IsFixed() } // a checkpoint has no other pairs
	asks, has := only(chosen.targets, trains), only(s.targets(m), trains)
	if key != "" {
		compare(key, slices.Equal(asks, has), shortNames(m, asks, saved), "target_modules", shortNames(m, has, saved))
	}
	asks, has = only(chosen.targets, target.isParameter), only(s.targets(m), target.isParameter)
	same := slices.Equal(asks, has)
	if len(o.Parameters) > 0 {
		key = parametersKey
	} else { // the config leaves open whether there are more
		same = !slices.ContainsFunc(asks, func(t target) bool { return !slices.Contains(has, t) })
	}
	compare(key, same, shortNames(m, asks, saved), "target_parameters", shortNames(m, has, saved))
	return errors.Join(conflicts...)
}

// choosingKey returns the key by which the config chooses layers, or "" if it leaves that open.
func choosingKey(o Options) string {
	switch {
	case o.TargetLinear && o.IsSet(linearKey):
		return linearKey
	case o.TargetLinear || o.Targets.Regex != "" || len(o.Targets.Names) > 0:
		return targetsKey
	case len(o.Layers) > 0:
		return layersKey
	}
	return ""
}

var oneExpert = regexp.MustCompile(`\.experts\.\d+\.`)

// checkTensors matches the stored tensors with the parameters of the adapted model.
func (s *Stored) checkTensors(m *family.Model) error {
	fail := func(format string, args ...any) error {
		return fmt.Errorf("%s: %s", s.path(WeightsFile), fmt.Sprintf(format, args...))
	}
	const remedy = "set base_model to the model that the adapter was trained on"
	params := m.ByName()
	for _, name := range slices.Sorted(maps.Keys(s.tensors)) {
		isFactor := strings.HasSuffix(name, suffixA) || strings.HasSuffix(name, suffixB)
		switch info, p := s.tensors[name], params[name]; {
		case p == nil && (strings.Contains(name, ".lora_embedding_") || strings.HasPrefix(name, "lm_head.lora_")):
			return fail("this version does not support LoRA on embeddings or the head, such as %.120q; %s", name, mergeIt)
		case p == nil && strings.Contains(name, ".lora_") && !isFactor:
			return fail("%.120q belongs to a variant of LoRA that this version does not support; %s", info.Name, tryMerging)
		case p == nil && oneExpert.MatchString(name):
			return fail("%.120q adapts one expert, as with transformers 4; "+
				"load the adapter with PEFT and transformers 5, which stack the experts, and save it again", info.Name)
		case p == nil && isInside(name, m.LeftOut()):
			return fail("%.120q is not for the text model, which is all that shoal adapts; %s", info.Name, mergeIt)
		case p == nil:
			return fail("the model has no place for %.120q; %s", info.Name, remedy)
		case !slices.Equal(info.Shape, s.slab(m, name, p).Shape):
			return fail("%s has shape %v, but the model needs %v; %s", name, info.Shape, s.slab(m, name, p).Shape, remedy)
		case !info.DType.IsFloat():
			return fail("%s is not float32, bfloat16 or float16; save the adapter in one of those", name)
		}
	}
	if len(s.targets(m)) == 0 {
		return fail("the file has no LoRA for any layer of the model; save the adapter again")
	}
	whole := within(m, s.modulesToSave(m))
	for _, p := range m.Params.All() {
		if !s.Has(m.Names(p)) && (p.IsAdapter() || slices.Contains(whole, p) && !p.IsFixed()) {
			return fail("%s is missing; save the adapter again", p.Name())
		}
	}
	return nil
}
