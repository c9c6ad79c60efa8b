// Package site is a process's place in a job. Work that is done once in each process, such as reading the data, goes by
// it, and so need not ask whether the ranks are goroutines or MPI's.
package site

import (
	"os"
	"slices"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/cluster/comm"
)

// A Site is a process, with what it has to work with.
type Site struct {
	Processes *comm.Rank // connects the job's processes, of which there may be just this one
	Ranks     int        // in each process
	Threads   int        // of each rank
	MaxMemory int64      // the most bytes that the ranks of this process may take, or 0 for no cap
	Disk      durable.Disk

	// These reach the user from the leading process, and do nothing in the others.
	Notice, Warning func(message string)
	Download        func(file string, done, total int64)
}

// Alone returns the site of a process that holds all the ranks. It has one thread for each, and reports nothing.
func Alone(ranks int) Site {
	return Site{
		Processes: comm.Alone(), Ranks: max(1, ranks), Threads: 1, Disk: durable.OS{},
		Notice: func(string) {}, Warning: func(string) {}, Download: func(string, int64, int64) {},
	}
}

// Of is [Alone] for the process that a rank is in.
func Of(rank *comm.Rank) Site {
	if rank.InProcess() {
		return Alone(rank.Size())
	}
	s := Alone(1)
	s.Processes = rank
	return s
}

// Size returns the number of ranks in the job.
func (s Site) Size() int { return s.Ranks * s.Processes.Size() }

// Leads reports whether this is the process that prints and writes.
func (s Site) Leads() bool { return s.Processes.ID() == 0 }

// LeadsHost reports whether this is the first process on its host.
func (s Site) LeadsHost() bool { return s.Processes.LocalID() == 0 }

// ProcessThreads returns the threads for work that a process does once for all its ranks.
func (s Site) ProcessThreads() int { return min(s.Threads*s.Ranks, host.Cores()) }

// Fetch lets one process on each host fetch first. The others then find the files in the cache.
func (s Site) Fetch(fetch func() error) error {
	if s.LeadsHost() {
		if err := fetch(); err != nil {
			return err
		}
		return s.Processes.Barrier()
	}
	if err := s.Processes.Barrier(); err != nil {
		return err
	}
	return fetch()
}

// CoresPerRank divides the process's cores among the ranks that run on the same ones. A launcher may have bound
// each rank to cores of its own, groups of them to a socket, or none.
func (s Site) CoresPerRank() (int, error) {
	name, _ := os.Hostname() // without it, LocalSize still bounds the count
	own := name + " " + host.Affinity()
	all, err := Gather(s.Processes, []byte(own))
	if err != nil {
		return 0, err
	}
	sharers := slices.DeleteFunc(all, func(other []byte) bool { return string(other) != own })
	return max(1, host.Cores()/(min(len(sharers), s.Processes.LocalSize())*s.Ranks)), nil
}
