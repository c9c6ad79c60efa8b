package task

import (
	"slices"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/mesh"
)

// A written is the part of an answer that is judged.
type written struct {
	Text   string
	Tokens []int32
	Ended  bool
}

// Gather takes a rank's answers to its [Task.Requests], and returns the answer to each question. Every rank must call it.
func (t *Task) Gather(rank *comm.Rank, m mesh.Mesh, own [][]infer.Answer) ([]infer.Answer, error) {
	var share []written
	for _, a := range slices.Concat(own...) {
		share = append(share, written{a.Text, a.Tokens, a.Ended})
	}
	shares, err := comm.ShareValue(rank, share, lenient)
	if err != nil {
		return nil, err
	}
	answers := make([]infer.Answer, len(t.questions))
	for id, share := range shares {
		dataRank, dataRanks := m.Batch(id) // The ranks of one data rank have the same answers.
		for k, w := range share {
			answers[dataRank+k*dataRanks] = infer.Answer{Text: w.Text, Tokens: w.Tokens, Ended: w.Ended}
		}
	}
	return answers, nil
}
