package family

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

func loadGolden(t *testing.T, name string) (*Model, checkpoint) {
	t.Helper()
	folder := filepath.Join("testdata", name)
	m, err := Load(folder, nil, tensor.Float32)
	check(t, err)
	return m, readCheckpoint(t, folder)
}

// saved returns the tensors that slabs makes of the source's parameters, with those that the source carries.
func saved(t *testing.T, m *Model, source *Stored, slabs func(*nn.Param) []Slab) checkpoint {
	t.Helper()
	c := checkpoint{}
	for _, p := range m.Params.All() {
		for _, s := range slabs(p) {
			size, offset := p.Shape(), make([]int, len(p.Shape()))
			offset[0], size[0] = s.Rows.Start, s.Rows.End-s.Rows.Start
			rows := tensor.New(tensor.Float32, size...)
			check(t, source.Fill(p, offset, rows))
			c[s.Name] = tensor.FromBytes(tensor.Float32, s.Arrange(rows.Bytes(), new([]byte)), s.Shape...)
		}
	}
	for _, info := range source.Layout().Carried {
		c[info.Name] = tensor.New(tensor.Float32, info.Shape...)
		check(t, source.Layout().From.Read(c[info.Name].Bytes(), info.Name, tensor.Float32, safetensors.Box{}))
	}
	return c
}

func wantTensors(t *testing.T, got, want checkpoint) {
	t.Helper()
	if got, want := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)); !slices.Equal(got, want) {
		t.Fatalf("saved %q, want %q", got, want)
	}
	for name, x := range want {
		if !slices.Equal(got[name].Shape(), x.Shape()) || !slices.Equal(got[name].Bytes(), x.To(tensor.Float32).Bytes()) {
			t.Errorf("%s has changed", name)
		}
	}
}

// wantSavedAsItCame returns the source that reads c.
func wantSavedAsItCame(t *testing.T, m *Model, c checkpoint) (source *Stored, notices []string) {
	t.Helper()
	source, notices, err := m.Bind(c.open(t))
	check(t, err)
	wantTensors(t, saved(t, m, source, source.Layout().Slabs), c)
	return source, notices
}

func TestANewLayoutIsWhatTransformersSaves(t *testing.T) {
	eachGolden(t, func(t *testing.T, folder string) {
		m, theirs := loadGolden(t, filepath.Base(folder))
		source, _, err := m.Bind(openWeights(t, folder))
		check(t, err)
		wantTensors(t, saved(t, m, source, m.NewLayout().Slabs), theirs)
	})
}

func TestTheNamesInMemoryAreReadAndKept(t *testing.T) {
	for _, name := range []string{"mixtral", "granitemoe", "nemotron_h", "lfm3", "gemma3"} {
		t.Run(name, func(t *testing.T) {
			m, published := loadGolden(t, name)
			source, _ := wantSavedAsItCame(t, m, published)
			inMemory := saved(t, m, source, func(p *nn.Param) []Slab { return []Slab{m.InMemory(p.Name(), p)} })
			source, _ = wantSavedAsItCame(t, m, inMemory)
			wantTensors(t, saved(t, m, source, m.NewLayout().Slabs), published)
		})
	}
}

func TestWhatDoesNotTrainIsCarried(t *testing.T) {
	for name, c := range map[string]struct {
		tensor   string // with the index of the last layer plus past
		past     int
		ofNotice string
	}{
		"qwen3_next":  {"mtp.layers.%d.mlp.gate.weight", 0, "mtp"},
		"nemotron_h":  {"mtp.layers.%d.norm.weight", 0, "mtp"},
		"glm4_moe":    {"model.layers.%d.eh_proj.weight", 1, "predicts further tokens"},
		"gemma4_text": {"model.layers.%d.self_attn.k_proj.weight", 0, "keys and values"},
	} {
		t.Run(name, func(t *testing.T) {
			m, stored := loadGolden(t, name)
			stored[fmt.Sprintf(c.tensor, len(m.decoder.layers)-1+c.past)] = tensor.FromFloat32s([]float32{1, 2}, 2)
			if _, notices := wantSavedAsItCame(t, m, stored); len(notices) != 1 || !strings.Contains(notices[0], c.ofNotice) {
				t.Errorf("got notices %q", notices)
			}
		})
	}
}
