package export

import (
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/format/gguf"
)

// samplers has the names of each default for choosing tokens in transformers, llama.cpp and Ollama.
var samplers = []struct{ name, gguf, ollama string }{
	{"temperature", "temp", "temperature"},
	{"top_k", "top_k", "top_k"},
	{"top_p", "top_p", "top_p"},
	{"min_p", "min_p", "min_p"},
	{"repetition_penalty", "penalty_repeat", "repeat_penalty"},
}

// wholeTopK returns top_k as the integer that both engines need.
func wholeTopK(value float64) int32 { return int32(min(value, math.MaxInt32)) }

func (m *Model) samplingFields() (fields []gguf.Field) {
	for _, s := range samplers {
		value, isSet := m.Sampling[s.name]
		if !isSet {
			continue
		}
		field := gguf.Field{Key: "general.sampling." + s.gguf, Value: value}
		if s.name == "top_k" {
			field.Value = int(wholeTopK(value))
		}
		fields = append(fields, field)
	}
	return fields
}

// samplingParameters returns the same defaults as lines of a Modelfile.
func (m *Model) samplingParameters() string {
	defaults := map[string]float64{"repetition_penalty": 1} // Ollama's own penalty would change even a greedy answer
	maps.Copy(defaults, m.Sampling)
	var b strings.Builder
	for _, s := range samplers {
		value, isSet := defaults[s.name]
		if !isSet {
			continue
		}
		if s.name == "top_k" {
			value = float64(wholeTopK(value))
		}
		fmt.Fprintf(&b, "PARAMETER %s %s\n", s.ollama, strconv.FormatFloat(value, 'f', -1, 64))
	}
	return b.String()
}
