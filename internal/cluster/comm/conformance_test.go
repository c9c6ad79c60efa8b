package comm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// conform is what every transport must do, on two ranks or more. The ranks share the folder.
func conform(folder string) func(context.Context, *Rank) error {
	return func(_ context.Context, r *Rank) error {
		for _, check := range []struct {
			name string
			run  func(*Rank) error
		}{
			{"share", sharesBlobsOfAnyLength},
			{"barrier", func(r *Rank) error { return barrierWaitsForAll(r, folder) }},
			{"random exchanges", matchesRandomExchanges},
			{"large message", movesLargeAndStridedSegments},
			{"progress", func(r *Rank) error { return progressesWithoutWait(r, folder) }},
			{"misuse", refusesMisuse},
			{"nil dereference", stillPanicsOnNil},
		} {
			if err := check.run(r); err != nil {
				return fmt.Errorf("%s: %w", check.name, err)
			}
			r.Drain() // with nothing in flight, it must change nothing
		}
		return nil
	}
}

func sharesBlobsOfAnyLength(r *Rank) error {
	blob := func(id int) []byte { return bytes.Repeat([]byte{byte(id)}, id*id*20_000) }
	blobs, err := r.Share(blob(r.ID()))
	if err != nil {
		return err
	}
	for id := range r.Size() {
		if !bytes.Equal(blobs[id], blob(id)) {
			return fmt.Errorf("the blob of rank %d differs", id)
		}
	}
	return nil
}

func barrierWaitsForAll(r *Rank, folder string) error {
	if r.ID() == r.Size()-1 {
		time.Sleep(20 * time.Millisecond)
	}
	if err := errors.Join(mark(folder, "arrived", r.ID()), r.Barrier()); err != nil {
		return err
	}
	for id := range r.Size() {
		if !marked(folder, "arrived", id) {
			return fmt.Errorf("passed before rank %d arrived", id)
		}
	}
	return nil
}

func mark(folder, event string, id int) error {
	return os.WriteFile(filepath.Join(folder, fmt.Sprint(event, id)), nil, 0o600)
}

func marked(folder, event string, id int) bool {
	_, err := os.Stat(filepath.Join(folder, fmt.Sprint(event, id)))
	return err == nil
}

// strided lays segments out in one block of memory, with a gap after each that a transfer must leave alone.
func strided(lengths []int) (memory []byte, segments [][]byte) {
	const gap = 3
	total := 0
	for _, length := range lengths {
		total += length + gap
	}
	memory = make([]byte, total)
	rest := memory
	for _, length := range lengths {
		segments, rest = append(segments, rest[:length]), rest[length+gap:]
	}
	return memory, segments
}

// filled is strided with contents that depend on the seed.
func filled(lengths []int, seed uint64) (memory []byte, segments [][]byte) {
	memory, segments = strided(lengths)
	source := rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)})
	for _, segment := range segments {
		_, _ = source.Read(segment)
	}
	return memory, segments
}

// randomLengths draws a message's segments, or reports that there is no message.
func randomLengths(seed uint64) (lengths []int, exists bool) {
	random := rand.New(rand.NewPCG(seed, 1))
	for range []int{0, 1, 5, 300}[random.IntN(4)] {
		length := random.IntN(3) * random.IntN(100)
		if random.IntN(50) == 0 {
			length = smallSegment - 2 + random.IntN(4)
		}
		lengths = append(lengths, length)
	}
	return lengths, random.IntN(4) > 0
}

func matchesRandomExchanges(r *Rank) error {
	type posted struct {
		*Exchange
		got, want [][]byte
	}
	var all []posted
	sent := r.BytesSent()
	for round := range 24 {
		var p posted
		var sends, receives []Message
		seed := func(from, to int) uint64 { return uint64(round<<16 | from<<8 | to) }
		for peer := range r.Size() {
			if lengths, exists := randomLengths(seed(r.ID(), peer)); exists && peer != r.ID() {
				_, segments := filled(lengths, seed(r.ID(), peer))
				sends = append(sends, Message{peer, segments})
				sent += int64(len(slices.Concat(segments...)))
			}
			if lengths, exists := randomLengths(seed(peer, r.ID())); exists && peer != r.ID() {
				got, segments := strided(lengths)
				want, _ := filled(lengths, seed(peer, r.ID()))
				receives = append(receives, Message{peer, segments})
				p.got, p.want = append(p.got, got), append(p.want, want)
			}
		}
		p.Exchange = r.Post(sends, receives)
		all = append(all, p)
	}
	for _, round := range rand.New(rand.NewPCG(uint64(r.ID()), 2)).Perm(len(all)) {
		p := all[round]
		if err := errors.Join(p.Wait(), p.Wait()); err != nil {
			return err
		}
		if !slices.EqualFunc(p.got, p.want, bytes.Equal) {
			return fmt.Errorf("round %d delivered other bytes", round)
		}
	}
	if r.BytesSent() != sent {
		return fmt.Errorf("BytesSent is %d, want %d", r.BytesSent(), sent)
	}
	return nil
}

// deliver sends segments from rank 0 to rank 1, where it checks them. Each calls meanwhile between Post and Wait.
func deliver(r *Rank, lengths []int, meanwhile func()) error {
	if r.ID() > 1 {
		return nil
	}
	want, segments := filled(lengths, 7)
	if r.ID() == 0 {
		e := r.Post([]Message{{1, segments}}, nil)
		meanwhile()
		return e.Wait()
	}
	got, segments := strided(lengths)
	e := r.Post(nil, []Message{{0, segments}})
	meanwhile()
	if err := e.Wait(); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return errors.New("other bytes were delivered")
	}
	return nil
}

// movesLargeAndStridedSegments passes the size of a piece, and a stream's allowance of requests and of buffers.
func movesLargeAndStridedSegments(r *Rank) error {
	return deliver(r, slices.Concat([]int{maxPiece + 1}, slices.Repeat([]int{0, 700}, 4000),
		slices.Repeat([]int{smallSegment}, 2*streamRequests)), func() {})
}

// progressesWithoutWait has each side in turn hold back its Wait until the other's has returned.
func progressesWithoutWait(r *Rank, folder string) error {
	for busy := range 2 {
		err := deliver(r, append(slices.Repeat([]int{2000}, 1000), 1<<20), func() {
			for r.ID() == busy && !marked(folder, fmt.Sprint("waited", busy), 1-busy) {
				time.Sleep(time.Millisecond)
			}
		})
		if err := errors.Join(err, mark(folder, fmt.Sprint("waited", busy), r.ID())); err != nil {
			return err
		}
	}
	return nil
}

func refusesMisuse(r *Rank) error {
	other := (r.ID() + 1) % r.Size()
	for want, messages := range map[string][]Message{
		"itself": {{Peer: r.ID()}}, "in a job of": {{Peer: r.Size()}}, "twice": {{Peer: other}, {Peer: other}},
	} {
		for _, e := range []*Exchange{r.Post(messages, nil), r.Post(nil, messages)} {
			if err := e.Wait(); err == nil || !strings.Contains(err.Error(), want) {
				return fmt.Errorf("got %w, want an error with %q", err, want)
			}
		}
	}
	return errors.Join(r.Post(nil, nil).Wait(), r.Barrier())
}

// stillPanicsOnNil would crash the process if an MPI library had kept its handler for SIGSEGV.
func stillPanicsOnNil(*Rank) (err error) {
	defer func() {
		if recover() == nil {
			err = errors.New("there was no panic")
		}
	}()
	var nobody *Rank
	return fmt.Errorf("read %d through nil", nobody.ID())
}
