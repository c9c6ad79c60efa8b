package comm

import "encoding/json/v2"

// ShareValue is Share for a value that travels as JSON, with those options. It returns every rank's.
func ShareValue[T any](rank *Rank, own T, options ...json.Options) ([]T, error) {
	message, err := json.Marshal(own, options...)
	if err != nil {
		return nil, err
	}
	messages, err := rank.Share(message)
	if err != nil {
		return nil, err
	}
	all := make([]T, len(messages))
	for i, message := range messages {
		if err := json.Unmarshal(message, &all[i], options...); err != nil {
			return nil, err
		}
	}
	return all, nil
}
