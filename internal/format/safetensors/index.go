package safetensors

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/textfile"
)

const maxIndexBytes = 100_000_000

// ShardNames returns the sorted names of the files that the index at path lists. Each
// is a plain name in the index's own folder.
func ShardNames(path string) ([]string, error) {
	shardOf, err := readIndex(path)
	return shardsIn(shardOf), err
}

func shardsIn(shardOf map[string]string) []string {
	return slices.Compact(slices.Sorted(maps.Values(shardOf)))
}

// readIndex returns the shard of each tensor.
func readIndex(path string) (map[string]string, error) {
	if _, err := checkRegular(path); err != nil {
		return nil, err
	}
	text, err := textfile.Read(path, maxIndexBytes)
	if err != nil {
		return nil, err
	}
	shardOf, err := parseIndex(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return shardOf, nil
}

func parseIndex(text []byte) (map[string]string, error) {
	if bytes.HasPrefix(text, []byte(lfsPointerStart)) {
		return nil, errLFSPointer
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, damaged("invalid index: %.200w", err)
	}
	if len(index.WeightMap) == 0 {
		return nil, damaged("the index has no tensors in its weight_map")
	}
	for _, shard := range shardsIn(index.WeightMap) {
		plain := filepath.IsLocal(shard) && !strings.ContainsAny(shard, "/\\:\x00")
		if !plain || !strings.HasSuffix(shard, ".safetensors") {
			return nil, fmt.Errorf("shard %.200q must be a .safetensors file in the same folder as the index", shard)
		}
	}
	return index.WeightMap, nil
}

func encodeIndex(shardOf map[string]string, totalBytes int64) ([]byte, error) {
	index := map[string]any{"metadata": map[string]int64{"total_size": totalBytes}, "weight_map": shardOf}
	text, err := json.Marshal(index, json.Deterministic(true), jsontext.WithIndent("  "))
	return append(text, '\n'), err
}
