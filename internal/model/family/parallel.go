package family

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/nn"
)

// Parallelize splits the model between the ranks of a tensor-parallel axis, by its family's table. Each rank must get
// whole heads; other sizes may divide unevenly.
func (m *Model) Parallelize(axis string, ranks int) error {
	for _, heads := range m.kvHeads {
		if heads%ranks != 0 {
			return fmt.Errorf("%d does not divide the model's %d key-value heads; use one of %s",
				ranks, heads, commonDivisors(m.kvHeads))
		}
	}
	plan := maps.Clone(m.family.parallel)
	if m.head != m.tokens.Embedding {
		plan[headLayer] = nn.VocabParallel
	}
	// A family's table covers every layer that some config has.
	maps.DeleteFunc(plan, func(key string, _ nn.Style) bool { return !m.Params.Has(key) })
	return m.Params.Parallelize(axis, plan)
}

// commonDivisors lists the numbers that divide all the counts.
func commonDivisors(counts []int) string {
	var divisors []string
	for n := 1; n <= counts[0]; n++ {
		if !slices.ContainsFunc(counts, func(count int) bool { return count%n != 0 }) {
			divisors = append(divisors, fmt.Sprint(n))
		}
	}
	return strings.Join(divisors, ", ")
}
