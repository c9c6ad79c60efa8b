package train

import (
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
)

// DataSet says what became of the rows of one entry of datasets, pretraining_dataset or test_datasets. Each token that was
// read is in one of Kept, Truncated, TooLong, TooShort, NoLabel and Duplicate.
type DataSet struct {
	// Name is its path, with its name, split and data_files if it has any.
	Name string `json:"name"`
	// Test says that it is one of test_datasets.
	Test bool `json:"test"`
	// Limit names the most tokens that a row may have. Its wording may change between releases.
	Limit string `json:"limit"`

	// Read counts rows as the files have them. All other counts are of the rows that there are after dividing.
	Read Amount `json:"read"`
	Kept Amount `json:"kept"`
	// Truncated has the kept rows that lost their end, and the tokens that they lost.
	Truncated Amount `json:"truncated"`

	// These were dropped: for more tokens than the limit, for fewer than two, for none that bears loss, or by
	// dataset_exact_deduplication.
	TooLong   Amount `json:"too_long"`
	TooShort  Amount `json:"too_short"`
	NoLabel   Amount `json:"no_label"`
	Duplicate Amount `json:"duplicate"`

	// Divided counts the rows read that became several: long texts, and packed documents.
	Divided int `json:"divided"`
	// Longest is the most tokens in a row, before any was dropped or truncated.
	Longest int `json:"longest"`
	// LeftOut counts the rows that lack each thing that a setting or the chat template leaves out on purpose.
	LeftOut map[string]int `json:"left_out"`
	// Unusable has the rows that skip_unusable_rows dropped, by a phrase for their cause. Their tokens are not counted.
	Unusable map[string]Skipped `json:"unusable,omitempty"`
	// FirstTooLong names the file and the line of the first of TooLong, unless the rows are plain texts or conversations.
	FirstTooLong string `json:"first_too_long,omitempty"`

	// HeldOut counts the kept rows that val_set_size holds out.
	HeldOut int `json:"held_out"`
	// Overlap counts a test set's rows that have the tokens of a training row. For any other set, it counts the training
	// rows that have those of a test row.
	Overlap int `json:"overlap"`
}

// Amount is some rows and their tokens.
type Amount = struct {
	Rows   int `json:"rows"`
	Tokens int `json:"tokens"`
}

// Skipped counts some rows, and names the file and the line of the first.
type Skipped = struct {
	Rows  int    `json:"rows"`
	First string `json:"first"`
}

// String describes the data set in one line, and leaves out what did not happen. Its wording may change between releases.
func (d DataSet) String() string { return dataset.Account(d).String() }

func dataSets(rows feed.Data) (sets []DataSet) {
	for _, a := range rows.Accounts {
		sets = append(sets, DataSet(a))
	}
	return sets
}
