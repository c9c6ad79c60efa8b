package infer

import "github.com/shoal/shoal/internal/model/assemble"

// findStops has answers end where those of the saved model do.
func (f *Format) findStops(m *assemble.Model) error {
	stops, err := m.Stops()
	f.StopTokens, f.StopTexts = stops.Tokens, stops.Texts
	return err
}
