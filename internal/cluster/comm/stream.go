package comm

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
	shape    shape // of this side's segments
	header   shape // of the sender's, once the first piece has arrived
	pieces   []piece
	issued   int // pieces handed to MPI
	ended    int // pieces that MPI is done with
}

func newMessage(e *exchange, s *stream, segments [][]byte, bufferBytes int) *message {
	m := &message{exchange: e, stream: s, shape: shapeOf(segments)}
	m.header = m.shape
	m.pieces = appendPieces([]piece{{direct: m.header.memory()}}, segments, bufferBytes)
	return m
}

// bufferBytes is the size of a packing buffer. It shrinks as peers are added, to keep the total near 16 MiB.
func (p *process) bufferBytes() int { return min(max(4<<20/p.world.Size, smallSegment), 512<<10) }

// begin starts an exchange.
func (p *process) begin(e *exchange, messages []*message) {
	p.inFlight++
	if p.err != nil {
		p.settle(e, p.err)
		return
	}
	for _, m := range messages {
		m.stream.queue = append(m.stream.queue, m)
		m.stream.posted++
	}
	for _, m := range messages {
		p.checkLimit(m.stream)
		p.feed(m.stream)
	}
}

func (p *process) settle(e *exchange, err error) {
	e.remaining, e.err = 0, err
	p.inFlight--
	close(e.settled)
}

// checkLimit halts the rank if it has posted a message that the peer left without.
func (p *process) checkLimit(s *stream) {
	if s.posted > s.limit {
		p.halt(peerLeft(s.peer), p.peers[s.peer].failed)
	}
}

// feed hands MPI as many of a stream's pieces as its allowance permits.
func (p *process) feed(s *stream) {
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
			p.issue(m)
		}
	}
}

func (p *process) issue(m *message) {
	s, part := m.stream, m.pieces[m.issued]
	m.issued++
	s.requests++
	p.borrowed++
	memory := part.direct
	if part.packed != nil {
		s.buffers++
		memory = p.takeBuffer()[:part.bytes]
	}
	done := func() { p.pieceEnded(m, part, memory) }
	if s.incoming {
		p.library.Receive(memory, s.peer, dataTag, done)
	} else {
		part.pack(memory)
		p.library.Send(memory, s.peer, dataTag, done)
	}
}

func (p *process) takeBuffer() []byte {
	if len(p.buffers) == 0 {
		return make([]byte, p.bufferBytes())
	}
	buffer := p.buffers[len(p.buffers)-1]
	p.buffers = p.buffers[:len(p.buffers)-1]
	return buffer
}

func (p *process) pieceEnded(m *message, part piece, memory []byte) {
	p.borrowed--
	if p.err != nil {
		return
	}
	s := m.stream
	if s.incoming {
		if err := matchShapes(s.peer, p.world.Rank, m.header, m.shape); err != nil {
			p.halt(err, false)
			return
		}
		part.unpack(memory)
	}
	if part.packed != nil {
		s.buffers--
		p.buffers = append(p.buffers, memory)
	}
	s.requests--
	m.ended++
	p.feed(s)
	p.retire(s)
}

// retire counts the finished messages at the head of a stream towards their exchanges.
func (p *process) retire(s *stream) {
	for len(s.queue) > 0 && s.queue[0].ended == len(s.queue[0].pieces) {
		e := s.queue[0].exchange
		s.queue[0], s.queue = nil, s.queue[1:]
		s.started--
		s.finished++
		e.remaining--
		if e.remaining == 0 {
			p.settle(e, nil)
		}
	}
}

// dropStreams fails every exchange, and gets the rank's memory back from MPI. Receives can be cancelled, but sends
// end only when received, so every rank that halts goes on to swallow whatever it is sent.
func (p *process) dropStreams() {
	for id := range p.others {
		for _, s := range [...]*stream{&p.peers[id].out, &p.peers[id].in} {
			for _, m := range s.queue {
				if m.exchange.remaining > 0 {
					p.settle(m.exchange, p.err)
				}
			}
			s.queue = nil
		}
	}
	p.library.CancelReceives(dataTag)
	scratch := make([]byte, maxPiece) // shared, since nothing reads it
	for id := range p.others {
		p.swallow(id, scratch)
	}
}

func (p *process) swallow(id int, scratch []byte) {
	if !p.closing {
		p.library.Receive(scratch, id, dataTag, func() { p.swallow(id, scratch) })
	}
}

// arriving reports whether some peer has begun a message that is not all here yet.
func (p *process) arriving() bool {
	for id := range p.others {
		if queue := p.peers[id].in.queue; len(queue) > 0 && queue[0].ended > 0 {
			return true
		}
	}
	return false
}
