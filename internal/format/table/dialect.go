package table

// A Dialect is what a data set's card says about how its files are to be read. The zero value says nothing.
type Dialect struct {
	// Field is the member of a JSON file's only object that holds the list of rows.
	Field string

	// Sample is how much of a text file makes a row.
	Sample Sample
	// KeepLineEnds leaves the line feed on a row that is one line.
	KeepLineEnds bool
	// TextColumn names the column of a row that is plain text, in place of "text".
	TextColumn string

	// Separator is the ASCII character between the cells of a table.
	Separator rune
	// SkipLines is how many lines come before the table.
	SkipLines int
	// HeaderRow counts from 1 among the rows that are not blank, or is NoHeader.
	HeaderRow int
	// Names replace those of the header.
	Names []string
	// NoQuoting makes a quote an ordinary character.
	NoQuoting bool
	// Padded says that spaces after a separator are not part of the cell.
	Padded bool
}

// NoHeader is the HeaderRow of a table that has none. Unless its columns have Names, they are numbered from 0.
const NoHeader = -1

// A Sample is a part of a text.
type Sample int

// The samples.
const (
	Line      Sample = iota
	Paragraph        // ends at an empty line
	Document
)
