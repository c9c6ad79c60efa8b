package dataset

import (
	"crypto/sha256"
	"encoding/binary"
)

// Hash identifies row i by its ids and labels. It is the first 8 bytes, big-endian, of the SHA-256 of the ids and then
// the unshifted labels, as little-endian 32-bit numbers. Output folders store it, so it must never change.
func (r Rows) Hash(i int) uint64 {
	ids, labels := r.Row(i)
	words, _ := binary.Append(nil, binary.LittleEndian, append(ids, labels...)) // The type has a fixed size.
	sum := sha256.Sum256(words)
	return binary.BigEndian.Uint64(sum[:])
}

// Find returns a row of Train or Validation for each of the hashes, in their order, and how many of them no row has.
func (d *Dataset) Find(hashes []uint64) (found Rows, missing int) {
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
