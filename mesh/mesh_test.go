package mesh

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoal/shoal/tensor"
)

func TestRanksAndTheirBoxes(t *testing.T) {
	m, err := New(Axis{"dp", 4, true}, Axis{"tp", 2, false})
	if err != nil {
		t.Fatal(err)
	}
	batch, batches := m.Batch(5)
	if got := fmt.Sprint(m, m.Size(), m.Coordinate(5, 0), m.Peer(5, 0, 0), m.Peer(5, 1, 0), batch, batches); got !=
		"dp 4 x tp 2 8 2 1 4 2 4" {
		t.Errorf("got %s", got)
	}
	var boxes []string
	for rank := range m.Size() {
		offset, size := m.Box(rank, tensor.Shape{9, 3}, Layout{"dp": Shard(0), "tp": Shard(0)})
		boxes = append(boxes, fmt.Sprint(offset[0], "+", size[0]))
	}
	// tp cuts 9 rows into 5 and 4, and dp cuts the 5 into 2, 2, 1 and 0.
	if got, want := strings.Join(boxes, " "), "0+2 5+1 2+2 6+1 4+1 7+1 5+0 8+1"; got != want {
		t.Errorf("the ranks hold rows %s, want %s", got, want)
	}
}

func TestBadMeshesAndLayouts(t *testing.T) {
	m, _ := New(Axis{Name: "tp", Size: 2})
	refusal := func(_ Mesh, err error) error { return err }
	for words, err := range map[string]error{
		"name of its own":  refusal(New(Axis{Name: "a", Size: 1}, Axis{Name: "a", Size: 1})),
		"has size 0":       refusal(New(Axis{Name: "a"})),
		"has size 2048":    refusal(New(Axis{Name: "a", Size: 1024}, Axis{Name: "b", Size: 2048})),
		`no axis "dp"`:     m.Check(Layout{"dp": Partial}, 2),
		"Shard(2) on axis": m.Check(Layout{"tp": Shard(2)}, 2),
		"invalid":          m.Check(Layout{"tp": Shard(-1)}, 2),
	} {
		if !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("got %v, want an error with %q", err, words)
		}
	}
}
