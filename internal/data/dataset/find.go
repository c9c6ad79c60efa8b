package dataset

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Hash identifies row i by its ids and labels. It is the first 8 bytes, big-endian, of the SHA-256 of the ids and then
// the unshifted labels, as little-endian 32-bit numbers. Those of a rejected document follow, then the row's values, and
// then the note of a prompt. Output folders store it, so it must never change.
func (r Rows) Hash(i int) uint64 {
	ids, labels := r.Row(i)
	otherIDs, otherLabels := r.Rejected(i)
	words, _ := binary.Append(nil, binary.LittleEndian, slices.Concat(ids, labels, otherIDs, otherLabels)) // The types have a fixed size.
	words, _ = binary.Append(words, binary.LittleEndian, r.Values(i))
	if r.store.Kind == Prompts {
		words = append(words, r.store.note(r.stored(i)).content()...)
	}
	sum := sha256.Sum256(words)
	return binary.BigEndian.Uint64(sum[:])
}

// HoldOut splits the rows again, with those that have the hashes as Validation. It returns how many of them no row has.
func (d *Dataset) HoldOut(hashes []uint64) (missing int) {
	found, missing := d.find(hashes)
	s, held := d.Train.store, newContents(found)
	d.Train, _ = s.partition(func(place int) bool { return held.has(s.content(place)) })
	d.Validation = found
	return missing
}

// ByPosition returns the training rows of a split that neither keeps copies together nor follows a curriculum, and the
// hashes of the rows that such a run never sees. A run that left no hashes of its own was split in that way.
func (d *Dataset) ByPosition() (train Rows, unseen []uint64) {
	n := d.shuffled.n
	train, held := d.shuffled.slice(0, n-d.held), d.shuffled.slice(n-d.held, n)
	trained := newContents(train)
	for i := range held.Len() {
		if !trained.has(held.store.content(held.stored(i))) {
			unseen = append(unseen, held.Hash(i))
		}
	}
	return train, unseen
}

// find returns a row of Train or Validation for each of the hashes, in their order, and how many of them no row has.
func (d *Dataset) find(hashes []uint64) (found Rows, missing int) {
	const unseen = -1
	placeOf := make(map[uint64]int32, len(hashes))
	for _, h := range hashes {
		placeOf[h] = unseen
	}
	left := len(placeOf)
	for _, rows := range []Rows{d.Validation, d.Train} { // Unless the data has changed, the first has them all.
		for i, place := range rows.inStore() {
			if left == 0 {
				break
			}
			if h := rows.Hash(i); placeOf[h] == unseen {
				placeOf[h] = int32(place)
				left--
			}
		}
	}
	var places []int32
	for _, h := range hashes {
		if place := placeOf[h]; place != unseen {
			places = append(places, place)
		}
	}
	return d.Train.store.listed(places), len(hashes) - len(places)
}
