package train

import (
	"encoding/json"
	"os"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/cluster/comm"
)

// A site is a process's place in a job. Whatever is done once a process, such as reading the data, goes by it, and so
// need not ask whether the ranks are goroutines or MPI's.
type site struct {
	processes *comm.Rank // connects the job's processes, of which there may be just this one
	ranks     int        // in each process
}

// alone returns the site of a process that holds all the ranks.
func alone(ranks int) site { return site{comm.Alone(), max(1, ranks)} }

func siteOf(rank *comm.Rank) site {
	if rank.InProcess() {
		return alone(rank.Size())
	}
	return site{rank, 1}
}

// size returns the number of ranks in the job.
func (s site) size() int { return s.ranks * s.processes.Size() }

// leads reports whether this is the process that prints and writes.
func (s site) leads() bool { return s.processes.ID() == 0 }

func (s site) leadsHost() bool { return s.processes.LocalID() == 0 }

// download lets one process on each host fetch, and then the others, which find the files in the cache.
func (s site) download(fetch func() error) error {
	if s.leadsHost() {
		if err := fetch(); err != nil {
			return err
		}
		return s.processes.Barrier()
	}
	if err := s.processes.Barrier(); err != nil {
		return err
	}
	return fetch()
}

// fromLeader gives every process the value that the leading one finds.
func fromLeader[T any](s site, find func() (T, error)) (value T, err error) {
	var blob []byte
	if s.leads() {
		value, err = find()
		if err == nil {
			blob, err = json.Marshal(value)
		}
		if err != nil {
			return value, err // which ends the job
		}
	}
	blobs, err := s.processes.Share(blob)
	if err != nil || s.leads() {
		return value, err
	}
	err = json.Unmarshal(blobs[0], &value)
	return value, err
}

// coresPerRank divides the process's cores among the ranks that run on the same ones. A launcher may have bound
// each rank to cores of its own, groups of them to a socket, or none.
func (s site) coresPerRank() (int, error) {
	name, _ := os.Hostname() // without it, LocalSize still bounds the count
	own := name + " " + host.Affinity()
	all, err := s.processes.Share([]byte(own))
	if err != nil {
		return 0, err
	}
	sharers := 0
	for _, other := range all {
		if string(other) == own {
			sharers++
		}
	}
	return max(1, host.Cores()/(min(sharers, s.processes.LocalSize())*s.ranks)), nil
}
