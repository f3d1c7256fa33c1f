"""What compiled code stands on: the engine, Python's C API, memory, mathematics and threads.

    module = new_module()
    frame = Frame.builtin(module, "total", 1)
    x = read_array(frame, frame.arguments[0], np.dtype(float), 1)
    ...  # instructions, through frame.builder
    frame.finish(make_scalar(frame, total, x.dtype, python=False))
    total = as_builtin(compile_module(module), "total")

Functions take and return plain llvmlite values; a Python int serves as an i64.
Nothing is imported here, so that loading cached code costs only the modules that it names.
"""
