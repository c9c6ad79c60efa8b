package comm

import (
	"encoding/binary"
	"errors"
)

// notice is a message between MPI threads, which the ranks' functions never see.
type notice struct {
	noticeHeader
	text string
}

type noticeHeader struct {
	Kind           noticeKind
	Failed         bool   // noticeLeft, noticeOutcome
	Follower       bool   // noticeOutcome
	Sent, Received uint64 // noticeLeft: how many messages to and from the addressee were finished
	TextBytes      uint32
}

type noticeKind uint8

const (
	noticeAlive   noticeKind = iota + 1 // a heartbeat
	noticeLeft                          // the sender will move no more data
	noticeOutcome                       // the sender's outcome; text is its error
	noticeLost                          // the sender gave up on a silent rank; text says which
)

const maxNotice = 8 << 10

// encode cuts the text short if it must.
func (n notice) encode() []byte {
	text := n.text[:min(len(n.text), maxNotice-binary.Size(n.noticeHeader))]
	n.TextBytes = uint32(len(text))
	data, _ := binary.Append(nil, binary.LittleEndian, n.noticeHeader) // cannot fail: the header has a fixed size
	return append(data, text...)
}

// decodeNotice reads a notice from the start of data.
func decodeNotice(data []byte) (notice, error) {
	var n notice
	size, err := binary.Decode(data, binary.LittleEndian, &n.noticeHeader)
	if err != nil || n.Kind < noticeAlive || n.Kind > noticeLost || int64(n.TextBytes) > int64(len(data)-size) {
		return notice{}, errors.New("received a malformed message; run the same binary on every rank")
	}
	n.text = string(data[size:][:n.TextBytes])
	return n, nil
}
