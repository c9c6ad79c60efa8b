package comm

import "encoding/binary"

const (
	dataTag   = 1
	noticeTag = 2

	// Each stream has an allowance of its own. Sharing one would let a slow peer starve the others into deadlock.
	streamRequests = 32
	streamBuffers  = 2
)

// stream is the messages to one peer, or those from it. MPI keeps their pieces in order.
type stream struct {
	peer     int
	incoming bool

	queue             []*message // unfinished, oldest first
	started           int        // how many of those have handed MPI all their pieces
	requests, buffers int        // in MPI's hands
	posted, finished  uint64     // messages since the start
	limit             uint64     // how many the peer had finished when it left
}

// message is a Message on its way. Its first piece is its shape, which the receiver checks before it takes any other.
type message struct {
	exchange *exchange
	stream   *stream
	shape    shape
	header   [24]byte
	pieces   []piece
	issued   int // pieces handed to MPI
	ended    int // pieces that MPI is done with
}

func newMessage(e *exchange, s *stream, segments [][]byte, bufferBytes int) *message {
	m := &message{exchange: e, stream: s, shape: shapeOf(segments)}
	for i, word := range [...]uint64{m.shape.segments, m.shape.bytes, m.shape.digest} {
		binary.LittleEndian.PutUint64(m.header[8*i:], word)
	}
	m.pieces = appendPieces([]piece{{direct: m.header[:]}}, segments, bufferBytes)
	return m
}

// sentShape reads a received header.
func (m *message) sentShape() shape {
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(m.header[8*i:]) }
	return shape{word(0), word(1), word(2)}
}

// bufferBytes is the size of a packing buffer. It shrinks as peers are added, to keep the total near 16 MiB.
func (j *job) bufferBytes() int { return min(max(4<<20/j.world.Size, smallSegment), 512<<10) }

// begin starts an exchange.
func (j *job) begin(e *exchange, messages []*message) {
	j.inFlight++
	if j.err != nil {
		j.settle(e, j.err)
		return
	}
	for _, m := range messages {
		m.stream.queue = append(m.stream.queue, m)
		m.stream.posted++
	}
	for _, m := range messages {
		j.checkLimit(m.stream)
		j.feed(m.stream)
	}
}

func (j *job) settle(e *exchange, err error) {
	e.remaining, e.err = 0, err
	j.inFlight--
	close(e.settled)
}

// checkLimit halts the rank if it has posted a message that the peer left without.
func (j *job) checkLimit(s *stream) {
	if s.posted > s.limit {
		j.halt(peerLeft(s.peer), j.peers[s.peer].failed)
	}
}

// feed hands MPI as many of a stream's pieces as its allowance permits.
func (j *job) feed(s *stream) {
	for s.started < len(s.queue) && s.requests < streamRequests {
		m := s.queue[s.started]
		unchecked := s.incoming && m.issued > 0 && m.ended == 0
		switch {
		case unchecked:
			return
		case m.issued == len(m.pieces):
			s.started++
		case m.pieces[m.issued].packed != nil && s.buffers == streamBuffers:
			return
		default:
			j.issue(m)
		}
	}
}

func (j *job) issue(m *message) {
	s, p := m.stream, m.pieces[m.issued]
	m.issued++
	s.requests++
	j.borrowed++
	memory := p.direct
	if p.packed != nil {
		s.buffers++
		memory = j.takeBuffer()[:p.bytes]
	}
	done := func() { j.pieceEnded(m, p, memory) }
	if s.incoming {
		j.library.Receive(memory, s.peer, dataTag, done)
	} else {
		p.pack(memory)
		j.library.Send(memory, s.peer, dataTag, done)
	}
}

func (j *job) takeBuffer() []byte {
	if len(j.buffers) == 0 {
		return make([]byte, j.bufferBytes())
	}
	buffer := j.buffers[len(j.buffers)-1]
	j.buffers = j.buffers[:len(j.buffers)-1]
	return buffer
}

func (j *job) pieceEnded(m *message, p piece, memory []byte) {
	j.borrowed--
	if j.err != nil {
		return
	}
	s := m.stream
	if s.incoming {
		if err := matchShapes(s.peer, j.world.Rank, m.sentShape(), m.shape); err != nil {
			j.halt(err, false)
			return
		}
		p.unpack(memory)
	}
	if p.packed != nil {
		s.buffers--
		j.buffers = append(j.buffers, memory)
	}
	s.requests--
	m.ended++
	j.feed(s)
	j.retire(s)
}

// retire counts the finished messages at the head of a stream towards their exchanges.
func (j *job) retire(s *stream) {
	for len(s.queue) > 0 && s.queue[0].ended == len(s.queue[0].pieces) {
		e := s.queue[0].exchange
		s.queue[0], s.queue = nil, s.queue[1:]
		s.started--
		s.finished++
		e.remaining--
		if e.remaining == 0 {
			j.settle(e, nil)
		}
	}
}

// dropStreams fails every exchange, and gets the rank's memory back from MPI. Receives can be cancelled, but sends
// end only when received, so every rank that halts goes on to swallow whatever it is sent.
func (j *job) dropStreams() {
	for id := range j.others {
		for _, s := range [...]*stream{&j.peers[id].out, &j.peers[id].in} {
			for _, m := range s.queue {
				if m.exchange.remaining > 0 {
					j.settle(m.exchange, j.err)
				}
			}
			s.queue = nil
		}
	}
	j.library.CancelReceives(dataTag)
	scratch := make([]byte, maxPiece) // shared, since nothing reads it
	for id := range j.others {
		j.swallow(id, scratch)
	}
}

func (j *job) swallow(id int, scratch []byte) {
	if !j.closing {
		j.library.Receive(scratch, id, dataTag, func() { j.swallow(id, scratch) })
	}
}

// arriving reports whether some peer has begun a message that is not all here yet.
func (j *job) arriving() bool {
	for id := range j.others {
		if queue := j.peers[id].in.queue; len(queue) > 0 && queue[0].ended > 0 {
			return true
		}
	}
	return false
}
