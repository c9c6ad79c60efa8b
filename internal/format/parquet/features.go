package parquet

import (
	"encoding/json/v2"

	"github.com/parquet-go/parquet-go/format"
)

// maxFeaturesBytes bounds the description of the columns that is looked at.
const maxFeaturesBytes = 4 << 20

// applyFeatures marks the columns that the datasets library describes in the metadata as Json. A program that rewrites
// a file may keep that description, and yet store the columns as plain strings.
func applyFeatures(root *node, metadata []format.KeyValue) {
	for _, pair := range metadata {
		var description struct {
			Info struct {
				Features any `json:"features"`
			} `json:"info"`
		}
		if pair.Key == "huggingface" && len(pair.Value) <= maxFeaturesBytes &&
			json.Unmarshal([]byte(pair.Value), &description) == nil {
			root.markJSON(description.Info.Features)
		}
	}
}

// markJSON follows a feature down the schema. Only the names of fields matter, so it passes through lists in both.
func (n *node) markJSON(feature any) {
	fields, _ := feature.(map[string]any)
	kind, _ := fields["_type"].(string)
	switch {
	case kind == "List", kind == "LargeList", kind == "Sequence":
		n.markJSON(fields["feature"])
	case n.shape == wrapper:
		n.children[0].markJSON(feature)
	case n.shape == object:
		for _, child := range n.children {
			child.markJSON(fields[child.name])
		}
	case n.shape == leaf && kind == "Json" && isText(n.columns[0].element):
		n.columns[0].holdsJSON = true
	}
}
