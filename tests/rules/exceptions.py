"""Where the table test expects less, and why. Each key is a pattern for the names of samples."""

import re

_BY_VALUE = "whether the result is real or complex depends on the values"
_BY_LENGTH = "the rank or the number of results depends on the lengths"
_PLAIN_CALL = "part of its definition is a plain call"

# These run on the tape, which compiles the loops and calls around them.
ON_THE_TAPE = {
    r"numpy\.(real_if_close|lib\.scimath\.\w+|roots)": _BY_VALUE,
    r"(numpy|scipy)\.linalg\.(eig|eigvals|sqrtm|logm)": _BY_VALUE,
    r"numpy\.(apply_along_axis|poly|trim_zeros|unstack)|scipy\.linalg\.lstsq": _BY_LENGTH,
    r"poly1d\.__init__|polyutils\.trimseq|\w+mulx|_filter_design\.normalize": _BY_LENGTH,
    r"polynomial\.\w+\.\w+int": "NumPy's own source checks the axis in compiled code",
    r"numpy\.unique_\w+|Generator\.permuted|linalg_options\.scratch": _PLAIN_CALL,
    r"numpy\.(asfortranarray|lib\.stride_tricks\.as_strided)": "it reads the memory layout",
    r"numpy\.(fromiter|ndarray\.flat)": "it makes or reads an iterator",
    r"numpy\.random\.(seed|bytes)": "it returns no number",
    r"scipy_solvers-.*": "a solver's value comes from a plain call",
    r"interpolate\.(make_\w+|splrep|_ndim_coords_from_arrays|NdBSpline\.__call__|\w+\.__init__)": (
        "it runs SciPy's own classes"
    ),
    r"Rotation\.(mean|align_vectors)|stats\._PSD\.__init__": "it runs SciPy's own classes",
    r"invwishart\._logpdf|gaussian_kde\.\w+": "it runs SciPy's own classes",
    r"ndimage\.affine_transform": _BY_LENGTH,
    r"rv_continuous\.(stats|moment|entropy|support)|stats_parts\.lost_slope": (
        "SciPy parses the arguments in code that has no source"
    ),
}

# With backend="native", these compile but run as Python.
NOT_IN_MACHINE_CODE = {
    r"numpy\.(float16|longdouble|clongdouble)": "machine code has no such type",
    r"rv_continuous\.logcdf|stats\.apply_where|genpareto\._log\w+": "it writes through a reshape",
    r"BivariateSpline\.__call__": "its lengths cannot be proved to fit",
}

_SUMS = r"huge|.*infinite.*", "the order of a sum's terms decides between NaN and infinity"
_ACCEPTED = "the library rejects an option that the definition can follow"
_TAIL = "SciPy's formula overflows or underflows, where the definition gives the limit"

# The changes for which a definition's outcome is not the library's.
OTHER_VALUES = {
    r"numpy\.(dot|einsum|pad)|chebval|signal\.lfilter|NdBSpline\.__call__": _SUMS,
    r"BSpline\.integrate": ("small", "a very short interval cancels, in another way than in SciPy"),
    r"numpy\.histogram": ("first NaN", "NumPy takes edges that are NaN for sorted"),
    r"numpy\.cov": ("dtype=float32", "NumPy rounds the weighted mean to float32"),
    r"numeric_builtins-min": (r".*zero.*|one dominant", "a float stands in for an equal integer"),
    r"numpy\.nan_to_num": ("copy=False", _ACCEPTED),
    r"numpy\.float_power\.\w+": ("dtype=float32", _ACCEPTED),
    r"signal\.sosfilt": ("empty", "SciPy fails on an empty signal"),
    r"scipy\.linalg\.lu": ("one entry", "SciPy gives a 1 by 1 matrix other dtypes"),
    r"ndimage\.map_coordinates": ("one dominant|small|tiny|zeros", "both are 0 up to rounding"),
    r"(cauchy|beta)\.pdf": ("tiny", _TAIL),
    r"(gumbel_r|weibull_min)\.pdf|nbinom\.cdf": (r"huge|offset|one far|.*infinite", _TAIL),
}

# Only so many leading inputs of these are made extreme.
FRAGILE = {
    r"ndimage\.(shift|zoom|rotate|affine_transform|map_coordinates)": (
        1,
        "SciPy reads out of bounds for a position that is huge or NaN",
    ),
    r"numpy\.arange": (0, "the result would fill the memory"),
}

# The kind of the result varies, although the entry declares no `result`.
OTHER_KINDS = {
    r"numpy\.power|numeric_builtins-(pow|max|min)": "the specialiser types Python's own numbers",
    r"numpy\.quantile": "a NaN comes as a scalar, where a number is an array without axes",
    r"rv_continuous\.support": "a NaN comes as a Python float",
}


def listed(exceptions, name):
    """What is said of the sample with this name, or None."""
    found = (said for key, said in exceptions.items() if re.search(rf"\b({key})-\d+$", name))
    return next(found, None)
