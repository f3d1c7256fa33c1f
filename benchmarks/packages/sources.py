"""The packages, and typical values by parameter name for those that have few examples."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Source:
    subject: str
    modules: list[str]
    values: dict[str, Any] = field(default_factory=dict)


def _within(package: str, modules: str) -> list[str]:
    return [f"{package}.{name}" for name in modules.split()]


def _named(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for names, value in values.items() for name in names.split()}


def _three(middle: float) -> Any:
    return middle * np.array([0.8, 1.0, 1.15])


_rng = np.random.default_rng(0)
_noise = _rng.normal(size=(3, 40))
_turn = np.linalg.qr(_rng.normal(size=(3, 3)))[0]
_spread = np.cov(_noise)

_SUN = {
    "surface_tilt aoi slope": _three(32.0),
    "surface_azimuth solar_azimuth azimuth": _three(170.0),
    "solar_zenith zenith apparent_zenith": _three(41.0),
    "apparent_elevation elevation solar_elevation": _three(49.0),
    "dni poa_direct ghi ghi_clear dni_clear ghi_clearsky dni_clearsky": _three(720.0),
    "poa_global effective_irradiance g_poa_effective poa_irradiance irradiance": _three(810.0),
    "dhi poa_diffuse poa_sky_diffuse poa_ground_diffuse": _three(110.0),
    "dni_extra extra_radiation": 1367.0,
    "airmass airmass_relative airmass_absolute precipitable_water": _three(1.5),
    "temp_air temperature temp_dew": _three(21.0),
    "temp_cell cell_temperature module_temperature": _three(42.0),
    "wind_speed linke_turbidity": _three(3.1),
    "relative_humidity": _three(55.0),
    "altitude": 640.0,
    "pressure": 96000.0,
    "latitude hourangle declination": 0.4,
    "dayofyear datetime_or_doy": _three(150.0),
    "pdc p_dc": _three(180.0),
    "pdc0": 250.0,
    "gamma_pdc": -0.004,
    "photocurrent I_L_ref": 5.5,
    "saturation_current I_o_ref": 2e-9,
    "resistance_series R_s": 0.3,
    "resistance_shunt R_sh_ref": 320.0,
    "nNsVth a_ref": 1.6,
    "alpha_sc": 0.004,
    "voltage diode_voltage": _three(22.0),
    "current": _three(3.0),
    "gcr albedo clearness_index aod500 aod380 aod700": 0.35,
    "height pitch": 2.5,
    "noct": 45.0,
    "module_efficiency": 0.19,
    "a": -3.5,
    "b": -0.07,
    "deltaT": 3.0,
}
_EARTH = {
    "lat lat0 lat1 geodetic_lat geocentric_lat authalic_lat rectifying_lat conformal_lat": 41.0,
    "lat2 isometric_lat parametric_lat el elev": 23.0,
    "lon lon0 lon1 az azimuth a12": 64.0,
    "lon2": 12.0,
    "h h0 alt alt_m srange rng e n u d east north up down e1 n1 u1 v w dist": 730.0,
    "x": 660e3,
    "y": -4701e3,
    "z": 4247e3,
}
_SERIES = {
    "returns x y_true data series x1 endog resid a arr": 0.02 * _noise[0],
    "factor_returns y y_pred x2 b": 0.02 * _noise[1] + 0.01 * _noise[0],
    "X exog": _noise.T.copy(),
    "Y": _noise.T[:7] + 0.5,
    "cov corr": _spread,
    "ar": np.array([1.0, -0.5, 0.2]),
    "ma": np.array([1.0, 0.3]),
    "prices": np.exp(0.1 * _noise[2]),
    "nobs nlags lags maxlag": 5,
}
_FILTERS = {
    "x mean m1 u": _noise[:, 0].copy(),
    "z m2": _noise[:, 1].copy(),
    "P Q R cov c1 c2": _spread,
    "F H A": _turn,
    "dt var var1 mean1 alpha": 0.3,
    "var2 mean2 std beta": 0.8,
    "dim order": 2,
    "pdf likelihood prior": np.array([0.2, 0.5, 0.3]),
}

SOURCES = {
    "fluids": Source("fluid dynamics", ["fluids"]),
    "ht": Source("heat transfer", ["ht"]),
    "chemicals": Source("thermodynamics", ["chemicals"]),
    "iapws": Source("water and steam", _within("iapws", "_iapws iapws97 iapws08 humidAir")),
    "pvlib": Source(
        "solar power",
        _within(
            "pvlib",
            "atmosphere irradiance iam temperature pvsystem singlediode inverter clearsky shading "
            "solarposition tracking tools bifacial pvarray snow spectrum albedo transformer",
        ),
        _named(_SUN),
    ),
    "colour-science": Source(
        "colour",
        _within(
            "colour",
            "adaptation algebra appearance blindness colorimetry contrast difference geometry "
            "models phenomena temperature",
        ),
    ),
    "numpy-financial": Source("finance", ["numpy_financial"]),
    "empyrical": Source("finance", ["empyrical.stats"], _named(_SERIES)),
    "transforms3d": Source("geometry", ["transforms3d"]),
    "spatialmath": Source("robotics", ["spatialmath.base"]),
    "pymap3d": Source("geodesy", ["pymap3d"], _named(_EARTH)),
    "PyMeeus": Source("astronomy", _within("pymeeus", "Coordinates Earth Angle Interpolation")),
    "filterpy": Source(
        "state estimation",
        _within("filterpy", "stats common kalman discrete_bayes gh"),
        _named(_FILTERS),
    ),
    "scikit-learn": Source(
        "machine learning",
        _within("sklearn", "metrics utils.extmath preprocessing covariance isotonic"),
        _named(_SERIES),
    ),
    "statsmodels": Source(
        "statistics",
        _within(
            "statsmodels",
            "tools.eval_measures stats.stattools stats.moment_helpers stats.weightstats robust "
            "tsa.stattools tsa.tsatools tsa.arima_process tsa.filters nonparametric.bandwidths",
        ),
        _named(_SERIES),
    ),
    "scipy": Source(
        "general science",
        _within(
            "scipy",
            "stats._stats_py stats._morestats stats._entropy stats._variation spatial.distance "
            "special._basic special._logsumexp integrate._quadrature optimize._optimize linalg "
            "signal._filter_design signal._waveforms signal._signaltools interpolate._polyint "
            "constants",
        ),
        _named(_SERIES | {"u": _noise[0] ** 2, "v": _noise[1] ** 2}),
    ),
}
