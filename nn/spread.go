package nn

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
)

// spread lists the axes of the mesh along which a Mixture's experts are divided.
type spread []mesh.Axis

func (s spread) ranks() int                                       { return 1 }
func (s spread) layout() mesh.Layout                              { return nil }
func (s spread) own(x graph.Value) graph.Value                    { return x }
func (s spread) dispatch(x graph.Value) graph.Value               { return x }
func (s spread) localIDs(ids graph.Value, _ int) graph.Value      { return ids }
func (s spread) combine(y graph.Value, _ graph.Dim) graph.Value { return y }
