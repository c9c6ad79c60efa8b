package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/objective"
)

// Objective holds the settings of the loss.
type Objective struct {
	Method Method
	// Own is set for the Method OwnLoss. It arrives after the keys are checked, so whether a data set's type suits the rows
	// is for package dataset to say.
	Own *objective.Objective

	Beta           float64
	Losses         []string  // of DPO, in TRL's names
	LossWeights    []float64 // one for each
	LabelSmoothing float64

	ORPOAlpha                          float64
	SimPOGamma, CPOAlpha               float64
	DesirableWeight, UndesirableWeight float64

	Classes   int
	Centering float64

	Distillation Distillation
	GRPO         GRPOOptions
}

// A Method is a kind of loss.
type Method string

// The methods.
const (
	Supervised    Method = ""
	DPO           Method = "dpo"
	IPO           Method = "ipo"
	ORPO          Method = "orpo"
	SimPO         Method = "simpo"
	KTO           Method = "kto"
	GRPO          Method = "grpo" // and GDPO, which is one of its options
	Reward        Method = "reward_model"
	ProcessReward Method = "process_reward_model"
	Distil        Method = "kd_trainer"
	OwnLoss       Method = "own"
)

// Rows returns the kind of row that the loss needs.
func (o Objective) Rows() objective.Rows {
	switch o.Method {
	case DPO, IPO, ORPO, SimPO:
		return objective.Pairs
	case KTO:
		return objective.Verdicts
	case Reward:
		return objective.RatedPairs
	case ProcessReward:
		return objective.Steps
	case GRPO:
		return objective.Prompts
	case OwnLoss:
		return o.Own.Rows
	case Distil:
		if o.Distillation.Teacher == "" {
			return objective.TopTokens
		}
	case Supervised:
	}
	return objective.Texts
}

// Samples reports whether the model writes the answers that it trains on.
func (o Objective) Samples() bool { return o.Rows() == objective.Prompts }

// Columns returns the columns of numbers that the loss reads, besides those that come with its rows.
func (o Objective) Columns() []string {
	if o.Own == nil {
		return nil
	}
	return o.Own.Columns
}

// ScoresPrompts reports whether the loss needs labels for the prompts.
func (o Objective) ScoresPrompts() bool {
	return o.Method == ORPO || o.Own != nil && o.Own.ScorePrompts
}

// WithObjective returns a copy of c that trains with a program's own loss.
func (c *Config) WithObjective(own objective.Objective) (*Config, error) {
	// With these the keys only say where the teacher is, which head the model has, or how answers are sampled and rewarded.
	equips := slices.Contains([]Method{Distil, Reward, ProcessReward, GRPO}, c.Objective.Method) && own.Rows == c.Objective.Rows()
	switch {
	case own.Name == "" || own.Means == nil:
		return nil, errors.New("an objective needs a Name and Means")
	case equips:
	case !slices.Contains([]objective.Rows{objective.Texts, objective.Pairs, objective.Verdicts}, own.Rows):
		return nil, fmt.Errorf("the objective's Rows are %q, but must be Texts, Pairs or Verdicts, "+
			"or the kind that the config's reward_model, process_reward_model, kd_trainer or rl: grpo reads", own.Rows)
	}
	for _, key := range methodKeys {
		if m := c.Objective.Method; m != Supervised && m.key() == key && !equips {
			return nil, c.Errorf(key, "the program has an objective of its own; remove this key")
		}
	}
	own.Columns = slices.Clone(own.Columns)
	changed := *c
	changed.Objective = Objective{
		Method: OwnLoss, Own: &own, Classes: c.Objective.Classes, Distillation: c.Objective.Distillation, GRPO: c.Objective.GRPO,
	}
	changed.handDownChat() // rows with no type may be conversations now
	return &changed, nil
}

// methodKeys each choose a method, so at most one may be on.
var methodKeys = []string{"rl", string(Reward), string(ProcessReward), string(Distil)}

func (m Method) key() string {
	if slices.Contains(rlMethods, m) {
		return "rl"
	}
	return string(m)
}

// rlMethods are those that the key rl chooses.
var rlMethods = []Method{DPO, IPO, ORPO, SimPO, KTO, GRPO}

// gdpo is a value of rl that becomes GRPO.
const gdpo Method = "gdpo"

// PairLosses are the values of dpo_loss_type.
var PairLosses = strings.Fields(
	"sigmoid sigmoid_norm hinge ipo robust udpo exo_pair nca_pair bco_pair sppo_hard apo_zero apo_down discopop sft")

// smoothedLosses are those that dpo_label_smoothing changes in TRL.
var smoothedLosses = []string{"robust", "udpo", "exo_pair"}

// methodSwitches holds the keys that choose a method by being true.
type methodSwitches struct{ reward, processReward, distil, gdpo bool }

func (d *decoder) objectiveKeys() table {
	o := &d.Objective
	methods := choice([]spelling[Method]{
		{DPO, "dpo"}, {IPO, "ipo"}, {ORPO, "orpo"}, {SimPO, "simpo"}, {KTO, "kto"}, {GRPO, "grpo"}, {gdpo, "gdpo"},
		{Supervised, "none false"},
	}, "ebft")
	var losses []spelling[string]
	for _, name := range PairLosses {
		losses = append(losses, spelling[string]{name, name})
	}
	return append(table{
		honour("rl", &o.Method, orEmpty(methods), "",
			"Train on preferences, with dpo, ipo, orpo, simpo or kto, or on rewards, with grpo or gdpo."),
		d.trlKey(),
		honour("rl_beta", &o.Beta, nonNegative, "0.1",
			"The factor from a log-ratio to a reward. A larger one keeps the model nearer to where it started.").alias("dpo_beta"),
		honourList("dpo_loss_type", &o.Losses, choice(losses, "aot aot_unpaired aot_pair"),
			"One or more of DPO's losses, which are added up. The default is sigmoid."),
		honourList("dpo_loss_weights", &o.LossWeights, nonNegative, "A weight for each dpo_loss_type. The default is 1."),
		honour("dpo_label_smoothing", &o.LabelSmoothing,
			numberWhere("a number of 0 or more and below 0.5", func(x float64) bool { return x >= 0 && x < 0.5 }), "0",
			"The share of pairs that are taken to be the wrong way round, for the losses robust, udpo and exo_pair."),
		honour("orpo_alpha", &o.ORPOAlpha, nonNegative, "0.1", "The weight of ORPO's odds ratio, beside the cross-entropy."),
		honour("simpo_gamma", &o.SimPOGamma, nonNegative, "0.5", "The margin by which SimPO wants the chosen answer to win."),
		honour("cpo_alpha", &o.CPOAlpha, nonNegative, "1", "The weight of the chosen answer's cross-entropy in SimPO."),
		honour("kto_desirable_weight", &o.DesirableWeight, nonNegative, "1", "The weight of KTO's good answers."),
		honour("kto_undesirable_weight", &o.UndesirableWeight, nonNegative, "1", "The weight of KTO's bad answers."),

		honour("reward_model", &d.switches.reward, boolean, "false", "Train a reward model, which gives a text one score."),
		honour("process_reward_model", &d.switches.processReward, boolean, "false",
			"Train a process reward model, which judges each step of an answer."),
		honour("num_labels", &o.Classes, integer(1, maxClasses), "",
			"The number of outputs. A reward model has 1, and a process reward model has 2 by default."),
		honour("center_rewards_coefficient", &o.Centering, nonNegative, "0",
			"The weight of a term that keeps a reward model's scores around 0."),
	}, d.distillationKeys()...)
}

// tunes lists the methods that each key applies to.
var tunes = map[string][]Method{
	"rl_beta": rlMethods, "dpo_loss_type": {DPO}, "dpo_loss_weights": {DPO}, "dpo_label_smoothing": {DPO},
	"orpo_alpha": {ORPO}, "simpo_gamma": {SimPO}, "cpo_alpha": {SimPO},
	"kto_desirable_weight": {KTO}, "kto_undesirable_weight": {KTO},
	"num_labels": {Reward, ProcessReward}, "center_rewards_coefficient": {Reward},
	"kd_alpha": {Distil}, "kd_ce_alpha": {Distil}, "kd_temperature": {Distil}, "kd_beta": {Distil},
}

// positiveKeys may be 0 only while they have no effect.
var positiveKeys = []string{"rl_beta", "kd_temperature"}

func (d *decoder) validateObjective() {
	d.chooseMethod()
	o := &d.Objective
	if d.problems.concern(methodKeys...) {
		return
	}
	d.validateTRL()
	for _, k := range d.objectiveKeys() {
		switch methods := tunes[k.Name]; {
		case methods != nil && !slices.Contains(methods, o.Method):
			d.idleIfSet(k.Name)
		case o.Method == GRPO: // whose beta may be 0
		case slices.Contains(positiveKeys, k.Name) && *k.field.(*float64) == 0 && !d.problems.concern(k.Name):
			d.fail(k.Name, errors.New("0 leaves the loss undefined; give a larger number"))
		}
	}
	d.validateDistillation()
	if rows := o.Rows(); rows != objective.Texts && rows != objective.TopTokens {
		d.idleIfSet("train_on_inputs")
		d.TrainOnInputs = false
	}
	if o.Method == ORPO && d.IsSet("rl_beta") { // axolotl passes both to TRL as its beta, and this one wins
		if d.IsSet("orpo_alpha") && o.ORPOAlpha != o.Beta {
			d.fail("orpo_alpha", fmt.Errorf("%s sets the same weight for ORPO; remove one of the two", d.cite("rl_beta")))
		}
		o.ORPOAlpha = o.Beta
	}
	d.validatePairLosses()
	d.validateClasses()
}

// maxClasses is the most outputs that a saved classifier may have.
const maxClasses = 1 << 16

func (d *decoder) validateClasses() {
	const key = "num_labels"
	switch o := &d.Objective; {
	case o.Method == Reward && o.Classes > 1:
		d.fail(key, errors.New("a reward model gives a text one score; set it to 1, or remove it"))
	case o.Method == Reward:
		o.Classes = 1
	case o.Method == ProcessReward && o.Classes == 1:
		d.fail(key, errors.New("a process reward model has a class for wrong steps and one for right ones; set it to 2"))
	case o.Method == ProcessReward:
		o.Classes = max(o.Classes, 2)
	}
}

func (d *decoder) chooseMethod() {
	if d.Objective.Method == gdpo {
		d.Objective.Method, d.switches.gdpo = GRPO, true
	}
	o, on := &d.Objective, d.switches
	for _, s := range []struct {
		Method
		on bool
	}{{Reward, on.reward}, {ProcessReward, on.processReward}, {Distil, on.distil}} {
		switch {
		case s.on && o.Method != Supervised:
			d.fail(s.key(), fmt.Errorf("%s asks for another loss; remove one of the two", d.cite(o.Method.key())))
		case s.on:
			o.Method = s.Method
		}
	}
}

func (d *decoder) validatePairLosses() {
	const types, weights, smoothing = "dpo_loss_type", "dpo_loss_weights", "dpo_label_smoothing"
	o := &d.Objective
	if o.Method == IPO {
		o.Losses, o.LossWeights, o.LabelSmoothing = []string{"ipo"}, []float64{1}, 0
	}
	if o.Method != DPO || d.problems.concern(types, weights, smoothing) {
		return
	}
	if len(o.Losses) == 0 {
		o.Losses = []string{"sigmoid"}
	}
	if len(o.LossWeights) == 0 {
		o.LossWeights = slices.Repeat([]float64{1}, len(o.Losses))
	}
	isSmoothed := func(name string) bool { return slices.Contains(smoothedLosses, name) }
	switch {
	case len(o.LossWeights) != len(o.Losses):
		d.fail(weights, fmt.Errorf("it has %d weights, but %s lists %d; give one for each", len(o.LossWeights), types, len(o.Losses)))
	case slices.Max(o.LossWeights) == 0:
		d.fail(weights, errors.New("all are 0, so nothing would be learnt; raise one"))
	case o.LabelSmoothing == 0 && slices.Contains(o.Losses, "exo_pair"):
		d.fail(types, fmt.Errorf("exo_pair needs a %s above 0, such as 0.001", smoothing))
	case o.LabelSmoothing > 0 && !slices.ContainsFunc(o.Losses, isSmoothed):
		d.notice(smoothing, "as in TRL, it has no effect on "+strings.Join(o.Losses, " and ")+"; set dpo_loss_type: robust to use it")
	}
}
