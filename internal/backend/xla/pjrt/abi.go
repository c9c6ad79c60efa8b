package pjrt

// This file mirrors pjrt_c_api.h. An address is a uintptr, and an enum is padded to a word by the field that follows it.

// A function is a place in a plugin's table of them.
type function int

const (
	errorDestroy                  function = 0
	errorMessage                  function = 1
	pluginInitialize              function = 3
	eventDestroy                  function = 5
	eventAwait                    function = 8
	clientCreate                  function = 10
	clientPlatformName            function = 12
	clientPlatformVersion         function = 14
	clientAddressableDevices      function = 16
	clientCompile                 function = 20
	clientBufferFromHostBuffer    function = 22
	descriptionAttributes         function = 25
	descriptionKind               function = 26
	deviceGetDescription          function = 29
	deviceMemoryStats             function = 34
	executableDestroy             function = 40
	executableSerialize           function = 49
	loadedExecutableDestroy       function = 50
	loadedExecutableGetExecutable function = 51
	loadedExecutableExecute       function = 55
	executableDeserializeAndLoad  function = 56
	bufferDestroy                 function = 58
	bufferToHostBuffer            function = 70
	topologyCreate                function = 82
	topologyDestroy               function = 83
	topologyCompile               function = 89
	executableGetMemoryStats      function = 96
)

// A header starts every struct.
type header struct{ size, extension uintptr }

// A list is the address and the length of an array or a string.
type list struct{ address, length uintptr }

// apiHead is the start of PJRT_Api, which the table of functions follows.
type apiHead struct {
	header
	_            header // of the version
	major, minor int32
}

// A namedValue is an option or an attribute. A value that is no string or array lies in place of the address.
type namedValue struct {
	header
	name  list
	kind  uint32
	value list
}

const (
	textKind = iota
	intKind
	listKind
	floatKind
	boolKind
)

// The rest are structs without their headers, up to the last field that is used here.
//
//nolint:unused // the plugin reads or writes the fields that Go does not
type (
	// These three serve all functions that take one object, and return nothing, another object or a list.
	handleArgs struct{ handle uintptr }
	getArgs    struct{ handle, result uintptr }
	listArgs   struct {
		handle uintptr
		result list
	}

	attributesArgs struct{ description, count, attributes uintptr }
	program        struct{ code, format list }

	clientCreateArgs struct {
		options   list
		callbacks [4]uintptr // to a store of keys and values, which joins processes
		client    uintptr
	}
	memoryStatsArgs struct {
		device                                      uintptr
		inUse                                       int64
		peak, allocations, largestAllocation, limit statistic
	}
	statistic struct {
		value int64
		isSet bool
	}
	uploadArgs struct {
		client, data                         uintptr
		elementType                          uint32
		dims, strides                        list
		semantics                            uint32 // 0 copies the data at once
		device, memory, layout, done, buffer uintptr
	}
	downloadArgs struct {
		buffer, layout uintptr
		destination    list
		done           uintptr
	}
	// tiledLayout is a PJRT_Buffer_MemoryLayout of the first kind, with no tiles.
	tiledLayout struct {
		tiled        header
		minorToMajor list
	}
	compileArgs struct {
		client, program uintptr
		options         list
		loaded          uintptr
	}
	loadArgs struct {
		client     uintptr
		serialized list
		loaded     uintptr
	}
	serializeArgs struct {
		executable      uintptr
		serialized      list
		holder, deleter uintptr
	}
	compiledMemoryArgs struct {
		executable                                     uintptr
		code, arguments, results, aliased, temporaries int64
	}
	executeArgs struct{ loaded, options, argumentLists, deviceCount, argumentCount, resultLists, doneEvents uintptr }

	topologyCreateArgs struct {
		platform, options list
		topology          uintptr
	}
	topologyCompileArgs struct {
		topology, program  uintptr
		options            list
		client, executable uintptr
	}
)
