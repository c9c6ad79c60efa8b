package dataset

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// spareCandidates is how many more rows than twice val_set_size are looked at, to make up for groups that do not fit.
const spareCandidates = 1024

// split divides the stored rows between training and validation.
func (d *Dataset) split(s *store, spec *Spec) error {
	n := s.Rows
	held := heldOut(spec.ValSetSize, n)
	if held == n {
		return fmt.Errorf("val_set_size %v leaves none of the %d usable rows to train on; lower it or add data",
			spec.ValSetSize, n)
	}
	key := hash(spec.Seed, mergeStream)
	all := Rows{store: s, order: newPermutation(n, spec.ShuffleMerged, key), n: n}
	d.Parts, d.shuffled, d.held = s.Parts, all, held
	d.Train, d.Validation = all.slice(0, n-held), all.slice(n-held, n)
	reordered := spec.ShuffleMerged && spec.InOrder
	switch {
	case held == 0 && reordered:
		d.Train = Rows{store: s, n: n}
	case held == 0:
	case shared(d.Train, newContents(d.Validation)):
		chosen := chooseGroups(all, held)
		if len(chosen) == 0 {
			return fmt.Errorf("all %d rows have the same tokens, so val_set_size can hold none out; add data or remove it", n)
		}
		d.Train, d.Validation = s.partition(func(place int) bool { return chosen.has(s.content(place)) })
		d.Train.order = newPermutation(d.Train.n, spec.ShuffleMerged && !spec.InOrder, key)
	case reordered:
		d.Train, d.Validation = s.partition(func(place int) bool { return all.order.at(place) >= n-held })
	}
	return nil
}

// heldOut returns how many of n rows val_set_size holds out. A fraction rounds up, as in the datasets library.
func heldOut(size float64, n int) int {
	if size < 1 {
		size = math.Ceil(size * float64(n))
	}
	return int(min(size, float64(n)))
}

// partition returns the rows that are not held and those that are, both in file order.
func (s *store) partition(held func(place int) bool) (_, _ Rows) {
	places := make([]int32, s.Rows)
	front, back := 0, s.Rows
	for place := range s.Rows {
		if held(place) {
			back--
			places[back] = int32(place)
		} else {
			places[front] = int32(place)
			front++
		}
	}
	slices.Reverse(places[back:])
	return s.listed(places[:back]), s.listed(places[back:])
}

// A group is all the rows that have the same ids.
type group struct {
	content uint64
	size    int32
	rank    int32 // the index of its last row in the file, after shuffling
}

// chooseGroups returns whole groups that come as near to held rows as they can, and leave some to train on. They come from
// the end of the order, as rows without copies do. A group goes by one of its rows, so its size does not favour it.
func chooseGroups(all Rows, held int) (chosen contents) {
	candidates := newContents(all.slice(max(all.n-2*held-spareCandidates, 0), all.n))
	groups := make([]group, len(candidates))
	for i, place := range all.inStore() {
		content := all.store.content(place)
		if k, ok := slices.BinarySearch(candidates, content); ok {
			groups[k] = group{content, groups[k].size + 1, int32(i)}
		}
	}
	slices.SortFunc(groups, func(a, b group) int { return cmp.Compare(b.rank, a.rank) })
	room, smallest := held, group{size: math.MaxInt32} // of the groups that do not fit
	for _, g := range groups {
		if int(g.size) <= room {
			chosen, room = append(chosen, g.content), room-int(g.size)
		} else if g.size < smallest.size {
			smallest = g
		}
	}
	excess := int(smallest.size) - room
	if (excess <= room || len(chosen) == 0) && excess < all.n-held {
		chosen = append(chosen, smallest.content)
	}
	slices.Sort(chosen)
	return chosen
}

// contents is a set of the hashes of rows' ids, in ascending order. It takes a third of the memory of a map.
type contents []uint64

func newContents(lists ...Rows) (c contents) {
	for _, rows := range lists {
		c = slices.Grow(c, rows.n)
		for _, place := range rows.inStore() {
			c = append(c, rows.store.content(place))
		}
	}
	slices.Sort(c)
	return slices.Compact(c)
}

func (c contents) has(content uint64) bool {
	_, found := slices.BinarySearch(c, content)
	return found
}

// shared reports whether any of the rows is in c.
func shared(rows Rows, c contents) bool {
	for _, place := range rows.inStore() {
		if c.has(rows.store.content(place)) {
			return true
		}
	}
	return false
}

// countHeldOut fills in how many of each data set's rows are held out, and how many are both trained on and tested.
func (d *Dataset) countHeldOut() {
	s := d.Train.store
	ends := make([]int, len(s.Accounts)) // of each data set's places
	end := 0
	for k, a := range s.Accounts {
		end += a.Kept.Rows
		ends[k] = end
	}
	accountOf := func(place int) *Account {
		k, _ := slices.BinarySearch(ends, place+1)
		return &d.Accounts[k]
	}
	for _, place := range d.Validation.inStore() {
		accountOf(place).HeldOut++
	}
	if len(d.Tests) == 0 {
		return
	}
	var tests []Rows
	for _, t := range d.Tests {
		tests = append(tests, t.Rows)
	}
	tested := newContents(tests...)
	trained := make([]bool, len(tested))
	for _, place := range d.Train.inStore() {
		if k, ok := slices.BinarySearch(tested, s.content(place)); ok {
			trained[k] = true
			accountOf(place).Overlap++
		}
	}
	for j, rows := range tests {
		for _, place := range rows.inStore() {
			if k, _ := slices.BinarySearch(tested, rows.store.content(place)); trained[k] {
				d.Accounts[len(ends)+j].Overlap++
			}
		}
	}
}
