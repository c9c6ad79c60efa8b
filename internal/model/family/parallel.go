package family

import (
	"fmt"
	"maps"
	"strings"

	"github.com/shoal/shoal/nn"
)

// Parallelize splits the model between the ranks of a tensor-parallel axis, by its family's table. Each rank must get
// whole heads; other sizes may divide unevenly.
func (m *Model) Parallelize(axis string, ranks int) error {
	if m.kvHeads%ranks != 0 {
		var divisors []string
		for size := 1; size <= m.kvHeads; size++ {
			if m.kvHeads%size == 0 {
				divisors = append(divisors, fmt.Sprint(size))
			}
		}
		return fmt.Errorf("%d does not divide the model's %d key-value heads; use one of %s",
			ranks, m.kvHeads, strings.Join(divisors, ", "))
	}
	plan := maps.Clone(m.family.parallel)
	if m.head != m.tokens.Embedding {
		plan[headLayer] = nn.VocabParallel
	}
	return m.Params.Parallelize(axis, plan)
}
