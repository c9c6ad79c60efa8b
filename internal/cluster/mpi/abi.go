package mpi

import (
	"errors"
	"unsafe"

	"github.com/shoal/shoal/internal/base/dl"
)

// constant is a handle of an ABI: a number, or the address of an object that the library exports.
type constant struct {
	value  uintptr
	symbol string
}

// abi is everything that differs between the binary interfaces of MPI libraries.
type abi struct {
	name string
	mark string // a symbol that only the libraries of this ABI export; the standard one has none

	handleBytes int // handles are C ints or pointers
	statusInts  int // the size of MPI_Status, in C ints
	errorField  int // the index among those of MPI_ERROR

	commWorld, byteType, infoNull, errorsReturn constant
	threadFunneled, commTypeShared              int
}

// identify returns the ABI that a library speaks. The standard one comes first, since a library that offers it may
// export its native symbols too.
func identify(o dl.Library) (abi, error) {
	for _, a := range []abi{{
		name:        "MPI 5 standard",
		handleBytes: 8, statusInts: 8, errorField: 2,
		commWorld: constant{value: 0x101}, byteType: constant{value: 0x247},
		infoNull: constant{value: 0x130}, errorsReturn: constant{value: 0x143},
		threadFunneled: 1024, commTypeShared: 221,
	}, {
		name: "Open MPI", mark: "ompi_mpi_comm_world",
		handleBytes: 8, statusInts: 6, errorField: 2,
		commWorld: constant{symbol: "ompi_mpi_comm_world"}, byteType: constant{symbol: "ompi_mpi_byte"},
		infoNull: constant{symbol: "ompi_mpi_info_null"}, errorsReturn: constant{symbol: "ompi_mpi_errors_return"},
		threadFunneled: 1, commTypeShared: 0,
	}, {
		name: "MPICH", mark: "MPIR_Dup_fn",
		handleBytes: 4, statusInts: 5, errorField: 4,
		commWorld: constant{value: 0x44000000}, byteType: constant{value: 0x4c00010d},
		infoNull: constant{value: 0x1c000000}, errorsReturn: constant{value: 0x54000001},
		threadFunneled: 1, commTypeShared: 1,
	}} {
		if a.mark == "" && hasStandardABI(o) || a.mark != "" && symbol(o, a.mark) != 0 {
			return a, nil
		}
	}
	return abi{}, errors.New("it has none of the MPICH, Open MPI and MPI 5 standard ABIs")
}

// hasStandardABI asks the library: those that follow MPI 5 with their native ABI answer version -1.
func hasStandardABI(o dl.Library) bool {
	var major, minor int32
	version := symbol(o, "MPI_Abi_get_version")
	return version != 0 &&
		call(version, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor))) == 0 && major == 1
}
