package family

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
)

// Parallelize splits the model between the ranks of a tensor-parallel axis, by its family's table. Each rank must get
// whole heads, and as many whole experts as the others; other sizes may divide unevenly.
func (m *Model) Parallelize(axis string, ranks int) error {
	shares := m.expertShares()
	counts := slices.Concat(m.kvHeads, shares)
	if heads, found := undivided(m.kvHeads, ranks); found {
		return fmt.Errorf("%d does not divide the model's %d key-value heads; use one of %s",
			ranks, heads, commonDivisors(counts))
	}
	if experts, found := undivided(shares, ranks); found {
		return fmt.Errorf("%d does not divide the model's %d experts; use one of %s", ranks, experts, commonDivisors(counts))
	}
	plan := maps.Clone(m.family.parallel)
	if m.head != m.tokens.Embedding {
		plan[headLayer] = nn.VocabParallel
	}
	// A family's table covers every layer that some config has.
	maps.DeleteFunc(plan, func(key string, _ nn.Style) bool { return !m.Params.Has(key) })
	if err := m.Params.Parallelize(axis, plan); err != nil {
		return err
	}
	return m.Params.SpreadExperts(mesh.Axis{Name: axis, Size: ranks})
}

// SpreadExperts divides the experts between the ranks of an axis. After Parallelize, it divides each rank's share again.
func (m *Model) SpreadExperts(axis mesh.Axis) error {
	mixtures, shares := m.Params.Mixtures(), m.expertShares()
	if len(mixtures) == 0 {
		return errors.New("the model has no experts; remove the key")
	}
	experts, found := undivided(shares, axis.Size)
	switch {
	case !found:
		return m.Params.SpreadExperts(axis)
	case mixtures[0].Share() < mixtures[0].Count():
		return fmt.Errorf("%d does not divide the %d experts that tensor parallelism leaves to each rank; use one of %s",
			axis.Size, experts, commonDivisors(shares))
	}
	return fmt.Errorf("%d does not divide the model's %d experts; use one of %s", axis.Size, experts, commonDivisors(shares))
}

// expertShares returns the number of experts that a rank holds of each mixture.
func (m *Model) expertShares() (shares []int) {
	for _, mixture := range m.Params.Mixtures() {
		shares = append(shares, mixture.Share())
	}
	return shares
}

// undivided returns the first of the counts that ranks does not divide.
func undivided(counts []int, ranks int) (count int, found bool) {
	for _, count := range counts {
		if count%ranks != 0 {
			return count, true
		}
	}
	return 0, false
}

// commonDivisors lists the numbers that divide all the counts.
func commonDivisors(counts []int) string {
	var divisors []string
	for n := 1; n <= counts[0]; n++ {
		if _, found := undivided(counts, n); !found {
			divisors = append(divisors, fmt.Sprint(n))
		}
	}
	return strings.Join(divisors, ", ")
}
