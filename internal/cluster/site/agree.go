package site

import (
	"bytes"
	"encoding/gob"
	"fmt"

	"github.com/shoal/shoal/internal/cluster/comm"
)

// Gather gives every rank the values of all, in the order of the ranks.
func Gather[T any](rank *comm.Rank, own T) ([]T, error) {
	var blob bytes.Buffer
	if err := gob.NewEncoder(&blob).Encode(&own); err != nil {
		return nil, err
	}
	blobs, err := rank.Share(blob.Bytes())
	if err != nil {
		return nil, err
	}
	values := make([]T, len(blobs))
	for i, blob := range blobs {
		if gob.NewDecoder(bytes.NewReader(blob)).Decode(&values[i]) != nil {
			return nil, fmt.Errorf("rank %d sent a message that cannot be read; start the same binary on every rank", i)
		}
	}
	return values, nil
}

// FromLeader gives every process the value that the leading one finds.
func FromLeader[T any](s Site, find func() (T, error)) (value T, err error) {
	if s.Leads() {
		value, err = find()
		if err != nil {
			return value, err // which ends the job
		}
	}
	values, err := Gather(s.Processes, value)
	if err != nil {
		return value, err
	}
	return values[0], nil
}

// A Fact is something that every process of a job must see alike. Ranks that differed would hang, or worse, train.
type Fact struct{ Name, Value string }

// Agree compares the processes' facts, and gives each the same error about the first that differs. A process that is
// alone does not work them out.
func (s Site) Agree(facts func() []Fact) error {
	if s.Processes.Size() == 1 {
		return nil
	}
	all, err := Gather(s.Processes, facts())
	for rank, other := range all {
		for i, first := range all[0][:min(len(all[0]), len(other))] {
			if first != other[i] {
				return fmt.Errorf("the ranks differ in %s: rank 0 has %s, but rank %d has %s; "+
					"give every rank the same binary, flags and files", first.Name, first.Value, rank, other[i].Value)
			}
		}
	}
	return err
}
