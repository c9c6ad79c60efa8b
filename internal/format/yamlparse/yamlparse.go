// Package yamlparse parses one YAML document, within limits that bound the time and memory that any text can take.
package yamlparse

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// Limits on a document, far above real use.
const (
	MaxDepth    = 32
	MaxKeyBytes = 256
	MaxTabs     = 2048 // the lexer rescans the white space after each tab in quotes
)

// An Error is a fault in the text.
type Error struct {
	error
	Token *token.Token // where it is, or nil for the whole text
}

func errorAt(t *token.Token, format string, args ...any) error {
	return Error{fmt.Errorf(format, args...), t}
}

// Parse returns the body of the document, or nil if it has none. It neither expands aliases nor refuses repeated keys.
// The error is an [Error].
func Parse(text string, maxTokens int) (ast.Node, error) {
	if strings.Count(text, "\t") > MaxTabs {
		return nil, errorAt(nil, "more than %d tabs; use spaces", MaxTabs)
	}
	tokens := lexer.Tokenize(text)
	if err := checkLimits(tokens, maxTokens); err != nil {
		return nil, err
	}
	if t := secondDocument(tokens); t != nil {
		return nil, errorAt(t, "a second YAML document; remove the --- or ... above this line")
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, explain(text, err)
	}
	var body ast.Node
	for _, doc := range file.Docs {
		if body == nil && doc.Body != nil && doc.Body.Type() != ast.DirectiveType {
			body = doc.Body
		}
	}
	return body, nil
}

// checkLimits runs before the parser, whose cost grows with the square of both length and nesting.
func checkLimits(tokens token.Tokens, maxTokens int) error {
	if len(tokens) > maxTokens {
		return errorAt(nil, "more than %d YAML tokens, which is over the limit; is this a data file?", maxTokens)
	}
	var columns []int // where each open block collection starts
	brackets := 0
	for _, t := range tokens {
		isKey := t.NextType() == token.MappingValueType
		switch {
		case isKey && len(t.Value) > MaxKeyBytes:
			return errorAt(t, "a key longer than %d bytes; look for a stray colon, or put the text in quotes", MaxKeyBytes)
		case t.Type == token.SequenceStartType || t.Type == token.MappingStartType:
			brackets++
		case t.Type == token.SequenceEndType || t.Type == token.MappingEndType:
			brackets = max(0, brackets-1)
		case brackets == 0 && (isKey || t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType):
			outer, _ := slices.BinarySearch(columns, t.Position.Column)
			columns = append(columns[:outer], t.Position.Column)
		}
		if len(columns)+brackets > MaxDepth {
			return errorAt(t, "values nest more than %d levels deep; look for an unclosed bracket", MaxDepth)
		}
	}
	return nil
}

// secondDocument returns the first token of a second document, or nil. It goes by the tokens because the parser
// silently drops all that follows an empty document.
func secondDocument(tokens token.Tokens) *token.Token {
	begun, ended, directiveLine := false, false, 0
	for _, t := range tokens {
		switch {
		case t.Type == token.DocumentHeaderType:
			begun, ended = true, ended || begun
		case t.Type == token.DocumentEndType:
			ended = true
		case t.Type == token.DirectiveType:
			directiveLine = t.Position.Line
		case t.Type == token.CommentType || t.Position.Line == directiveLine:
		case ended:
			return t
		default:
			begun = true
		}
	}
	return nil
}

// explain rewords a syntax error, by what editors and web pages leave in a file if it can.
func explain(text string, err error) error {
	syntax, ok := errors.AsType[yaml.Error](err)
	if !ok {
		return errorAt(nil, "invalid YAML: %w", err)
	}
	t, lines := syntax.GetToken(), strings.Split(text, "\n")
	if t != nil && t.Position.Line >= 1 && t.Position.Line <= len(lines) {
		switch line := strings.TrimLeft(lines[t.Position.Line-1], " "); {
		case strings.HasPrefix(line, "\t"):
			return errorAt(t, "YAML does not allow a tab in indentation; use spaces")
		case strings.HasPrefix(line, "```"):
			return errorAt(t, "a Markdown code fence; remove the lines that start with ```")
		}
	}
	message := strings.Join(strings.Fields(syntax.GetMessage()), " ")
	return errorAt(t, "invalid YAML: %.120s; check the indentation, colons and quotes here", message)
}
