package dataset

import "testing"

func TestColumnsBesideInputIDsAreHonoured(t *testing.T) {
	load := func(columns string) Spec { return specOf(t, "", `{"input_ids": [97, 98, 99, 100, 101], `+columns+`}`) }
	for columns, want := range map[string][]string{
		`"completion_mask": [0, 0, 1, 1, 1]`:                                     {"abcde|__cde"},
		`"assistant_masks": [false, true, false, true, true]`:                    {"abcde|_b_de"},
		`"completion_mask": [0, 0, 1, 1, 1], "assistant_masks": [0, 1, 1, 0, 1]`: {"abcde|__c_e"},
		`"labels": [97, 98, 99, 120, -100], "loss_mask": [0, 0, 1, 1, 1]`:        {"abcde|__cx_"},
		`"completion_mask": [0, 0, 0, 1, 1], "attention_mask": [0, 1, 1, 1, 0]`:  {"bcd|__d"},
		`"seq_lengths": [2, 3], "completion_mask": [0, 1, 0, 0, 1]`:              {"ab|_b", "cde|__e"},
		`"position_ids": [0, 1, 2, 0, 1], "cu_seq_lens_q": [0, 3, 5]`:            {"abc|abc", "de|de"},
		`"position_ids": [1, 1, 0, 1, 2], "attention_mask": [0, 0, 1, 1, 1]`:     {"cde|cde"},
		`"token_type_ids": [0, 0, 0, 0, 0], "length": 5, "prompt": "its source"`: {"abcde|abcde"},
	} {
		expectRows(t, load(columns), want...)
	}
	spec := load(`"completion_mask": [0, 0, 0, 1, 1], "loss_mask": [1, 1, 1, 1, 0]`)
	spec.TrainOnInputs = true
	expectRows(t, spec, "abcde|abcd_")

	for columns, want := range map[string]string{
		`"completion_mask": [0, 1]`:          "completion_mask has 2 entries",
		`"assistant_masks": [0, 1, 2, 1, 1]`: "assistant_masks has 2, but",
		`"seq_lengths": [2, 2]`:              "seq_lengths does not add up",
		`"seq_lengths": [2147483647]`:        "seq_lengths does not add up",
		`"position_ids": [0, 1, 5, 6, 7]`:    "position_ids goes from 1 to 5",
		`"cu_seqlens": [0, 3, 5]`:            `column "cu_seqlens" says where documents start`,
		`"shift_labels": [1, 2, 3, 4, 5]`:    `column "shift_labels" says which tokens bear loss`,
		`"pixel_values": [[0.5]]`:            `column "pixel_values" would be lost`,
	} {
		expectError(t, load(columns), want)
	}
}
