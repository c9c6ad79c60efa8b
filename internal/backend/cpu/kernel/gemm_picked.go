package kernel

import "unsafe"

// picks lists the stored rows that a term's operands consist of, or has nil for all. Such an operand is gathered as it is
// packed, a little at a time, so that no copy of it is ever whole. A picked B is not transposed.
type picks struct{ a, b []int32 }

// gatheredRows is the most stored rows that are gathered at a time: depthUnit steps of k, which may be pairs.
const gatheredRows = 2 * depthUnit

// packPickedA packs a strip of a segment of A.
func (t *matMulTask) packPickedA(dst []float32, stride int, of segment, row, rows int) {
	if !of.a.Transposed {
		for i, stored := range of.picks.a[row : row+rows] {
			t.packA(dst[i*stride:], stride, of, int(stored), 1)
		}
		return
	}
	for k := 0; k < of.depth; k += depthUnit {
		part := of.part(k, depthUnit)
		gathered := t.gather(of.a, of.picks.a, &part, row, rows)
		part.a = &gathered
		t.packA(dst, stride, part, 0, rows)
	}
}

// gather copies some stored columns of an operand whose picked rows run along k, for a part of a segment. It returns the
// copy, and makes the part refer to that.
func (t *matMulTask) gather(o *Operand, picked []int32, part *segment, col, cols int) Operand {
	first, count := part.elements()
	size := o.DType.Size()
	data, stride, length := o.Data[col*size:], o.Stride*size, cols*size
	for i, stored := range picked[first : first+count] {
		copy(t.gathered[i*length:][:length], data[int(stored)*stride:][:length])
	}
	part.k, part.termK = 0, count
	return Operand{Buf: Buf{o.DType, t.gathered}, Stride: cols, Transposed: o.Transposed, Round: o.Round}
}

// addPicked is add for an operand that may have picked rows.
func (h *hintList) addPicked(o *Operand, picked []int32, row, col, rows, cols int) {
	if picked == nil || h.step == 0 {
		h.add(o, row, col, rows, cols)
		return
	}
	row, col = o.stored(row, col)
	rows, cols = o.stored(rows, cols)
	size := uintptr(o.DType.Size())
	first := uintptr(unsafe.Pointer(unsafe.SliceData(o.Data))) + uintptr(col)*size
	length, stride, addresses := uintptr(cols)*size, uintptr(o.Stride)*size, h.addresses
	for _, stored := range picked[row : row+rows] {
		start := first + uintptr(stored)*stride
		end := min(start+length, start&^(cacheLine-1)+uintptr(cap(addresses)-len(addresses))*h.step)
		for at := start &^ (cacheLine - 1); at < end; at += h.step {
			addresses = append(addresses, at)
		}
	}
	h.addresses = addresses
}
