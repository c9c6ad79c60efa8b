// Package objective says what a run minimises. shoal's own methods, such as DPO, are written with it, and
// train.Config.WithObjective takes one of yours.
//
// A loss is a mean over a whole step: a sum over its rows or its labels, divided by their number. shoal adds up the
// micro-batches and the ranks, so the result does not depend on how a step is split between them.
package objective

import "github.com/shoal/shoal/graph"

// An Objective is a loss, and what it needs of the data.
type Objective struct {
	// Name must change whenever the loss does, since a checkpoint is resumed only under the name that it was saved with.
	// So include any constants, as in "hinge, margin 0.5".
	Name string
	// Rows is the kind of row that the data sets must have.
	Rows Rows
	// Columns names the columns that [Batch.Column] reads. Every row must have a number or a boolean in each.
	Columns []string
	// ScorePrompts gives the tokens of each prompt labels too, in the part [Prompt].
	ScorePrompts bool
	// NoDropout switches off the dropout of the model and of its adapter, which would add noise to a comparison of answers.
	// Prompts imply it.
	NoDropout bool
	// Temperature divides the logits that [Batch.LogProbs] and [Batch.ReferenceLogProbs] come from. 0 means 1, or for Prompts
	// the temperature of sampling.
	Temperature float64
	// Means builds the [Loss] for a micro-batch, and any other measures to log. It is called once for each graph, before
	// the run starts.
	Means func(Batch) Means
}

// Rows is a kind of row.
type Rows string

// The kinds of row.
const (
	Texts      Rows = ""            // a text, some of whose tokens are labels, as in supervised training
	Pairs      Rows = "pairs"       // a prompt, with a chosen and a rejected answer
	Verdicts   Rows = "verdicts"    // a prompt and an answer, which the column [Label] says is good or bad
	RatedPairs Rows = "rated pairs" // for a reward model: a pair with a label on each answer's last token, and a [Margin]
	Steps      Rows = "steps"       // for a process reward model: a text with a class as the label of each step's last token
	TopTokens  Rows = "top tokens"  // a text with a teacher's likeliest tokens for each label
	Prompts    Rows = "prompts"     // a prompt that the model answers during the run; each answer is a row of the Batch
)

// The columns that come with a kind of row.
const (
	Label  = "label"  // 1 for a good answer, and 0 for a bad one
	Margin = "margin" // 0 if the row has none

	// Advantage, for Prompts, says how much better an answer's reward is than those of the other answers to its prompt.
	Advantage = "advantage"
	// Span, for Prompts, is the length that the config's loss_type divides an answer's sum by: its own for grpo, the longest
	// allowed for dr_grpo, and the mean of all answers for dapo.
	Span = "span"
)

// Part is a set of parts of a row. Combine them with |.
type Part int

// The parts.
const (
	Prompt Part = 1 << iota // it has labels only with ScorePrompts
	Chosen
	Rejected

	// Answer is the labels of a row that is no pair.
	Answer = Chosen
)

// A Batch is a micro-batch as the model has seen it. Its values are float32 vectors, with an element for each label or
// for each row. Only what an objective asks for is computed. Later releases may add methods, so do not implement it.
type Batch interface {
	// LogProbs returns the log-probability that the model gives each label.
	LogProbs() graph.Value
	// ByRow takes a value for each label, and returns each row's sum over a part.
	ByRow(x graph.Value, part Part) graph.Value
	// ByLabel takes a value for each row, and repeats it for each of the row's labels.
	ByLabel(x graph.Value) graph.Value
	// Lengths returns each row's number of labels in a part.
	Lengths(part Part) graph.Value
	// Column returns each row's value in one of the objective's Columns, or in one that comes with its kind of row.
	Column(name string) graph.Value
	// Reference returns what ByRow(LogProbs(), answer) was for the model as the run started. The answer is Chosen or
	// Rejected. These numbers are computed once, before the first step, so no second model is held.
	Reference(answer Part) graph.Value
	// ReferenceLogProbs returns LogProbs for the model as the run started. It costs a forward pass and a copy of the
	// weights that train, and needs rows that are Prompts.
	ReferenceLogProbs() graph.Value
	// SampledLogProbs returns the log-probability that each label had when it was sampled. It needs rows that are Prompts.
	SampledLogProbs() graph.Value
	// KL returns one number, which estimates how far the model has moved from the reference, as KTO does. It is the mean
	// over the step of the log-ratio of each answer after the next row's prompt, or 0 if that is negative. It has no
	// gradient, costs a forward pass, and needs rows that are Verdicts.
	KL() graph.Value
	// Divergence returns each label's KL(teacher ‖ model) over the whole vocabulary, with the logits of both divided by the
	// temperature. It needs kd_teacher_model. If it is called before LogProbs, the two share one pass over the logits.
	Divergence(temperature float64) graph.Value
	// TopLogProbs returns two tables [labels k]: the teacher's and the model's log-probabilities, at the temperature, of
	// the tokens that rows of TopTokens list. The teacher's probabilities add up to 1, and the model's are those of its
	// whole vocabulary. Where a list is shorter than k, both have -1e30. It shares a pass as Divergence does.
	TopLogProbs(temperature float64) (teacher, model graph.Value)
	// Scores returns a table [labels num_labels] of what a classifier makes of each labelled token. It needs reward_model or
	// process_reward_model, and the model then has neither LogProbs nor a Reference.
	Scores() graph.Value
	// Classes returns the int32 class of each label in rows of Steps: 1 for a right step, and 0 for a wrong one.
	Classes() graph.Value
}

// Loss names the mean that training minimises, after any others that have a Weight are added to it.
const Loss = "loss"

// Means holds measures by the names under which they are logged.
type Means map[string]Mean

// A Mean is a measure of a step.
type Mean struct {
	// Of holds the terms that are added up, usually one for each row or for each label.
	Of graph.Value
	// Per, unless 0, divides the sum by the step's labels in those parts. Otherwise it is divided by the step's rows.
	Per Part
	// Among, if set, divides the sum by the step's sum of this value instead, and leaves it out of the log if that is 0.
	// Such a mean is only logged: it can have no Weight, and cannot be the Loss.
	Among graph.Value
	// Weight, unless 0, multiplies the mean, which is then added to the Loss.
	Weight float64
}
