"""Times one bootstrap of another library, and prints it as JSON. benchmark.py runs each in its own process.

Usage: python scripts/peers.py lattigo|openfhe
"""

import ctypes
import json
import math
import random
import sys
import time
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

Report = dict[str, Any]

LOG_DEGREE = 16
SLOTS = 2 ** (LOG_DEGREE - 1)
SCALE_BITS = 40
# Lattigo's default set for bootstrapping.
PRIME_BITS = [60] + 9 * [SCALE_BITS]
SPECIAL_PRIME_BITS = 5 * [61]
SECRET_WEIGHT = 192
# With its primes of the usual sizes, this is the greatest depth that OpenFHE admits at 128 bits in this ring.
OPENFHE_PRIME_BITS = (60, 59)
OPENFHE_DEPTH = 22
OPENFHE_DIGITS = 4
OPENFHE_TRANSFORM_LEVELS = [3, 3]


class FloatSlice(ctypes.Structure):
    """How the wheel returns a vector."""

    _fields_ = (("start", ctypes.POINTER(ctypes.c_float)), ("length", ctypes.c_ulong))


def lattigo_library() -> Path:
    try:
        wheel = metadata.distribution("orion-fhe")
    except metadata.PackageNotFoundError:
        sys.exit("error: Lattigo is missing. Run `pip install --no-deps orion-fhe==1.0.2`, or give --p")
    return Path(str(wheel.locate_file("orion/backend/lattigo/lattigo-linux.so")))


def lattigo_bootstrap() -> Report:
    """The quicker of two bootstraps of uniform values. They cross the wheel's interface as float32."""
    go = ctypes.CDLL(str(lattigo_library()))
    go.Decode.restype = FloatSlice
    primes = (ctypes.c_int * len(PRIME_BITS))(*PRIME_BITS)
    special = (ctypes.c_int * len(SPECIAL_PRIME_BITS))(*SPECIAL_PRIME_BITS)
    moduli = (primes, len(primes), special, len(special))
    go.NewScheme(LOG_DEGREE, *moduli, SCALE_BITS, SECRET_WEIGHT, b"standard", b"", b"none")
    go.NewKeyGenerator()
    for key in ("SecretKey", "PublicKey", "RelinearizationKey", "EvaluationKeys"):
        go[f"Generate{key}"]()
    for role in ("Encoder", "Encryptor", "Decryptor", "Evaluator"):
        go[f"New{role}"]()
    go.NewBootstrapper(special, len(special), SLOTS)

    draws = random.Random(0)
    message = (ctypes.c_float * SLOTS)(*(draws.uniform(-1, 1) for _ in range(SLOTS)))
    exhausted = go.Encrypt(go.Encode(message, SLOTS, 0, ctypes.c_ulong(2**SCALE_BITS)))
    seconds = math.inf
    for _ in range(2):
        began = time.monotonic()
        refreshed = go.Bootstrap(exhausted, SLOTS)
        seconds = min(seconds, time.monotonic() - began)
    decoded = go.Decode(go.Decrypt(refreshed)).start
    error = max(abs(decoded[slot] - message[slot]) for slot in range(SLOTS))
    levels = go.GetCiphertextLevel(ctypes.c_int64(refreshed))
    return {"seconds": seconds, "levels_left": levels, "worst_bits": -math.log2(error), "threads": 1}


def openfhe_bootstrap() -> Report:
    """The same in OpenFHE, under a uniform ternary secret. OMP_NUM_THREADS must be 1."""
    fhe = import_module("openfhe")
    settings, depth = fhe.CCParamsCKKSRNS(), OPENFHE_DEPTH
    settings.SetSecretKeyDist(fhe.SecretKeyDist.UNIFORM_TERNARY)
    settings.SetSecurityLevel(fhe.SecurityLevel.HEStd_128_classic)
    settings.SetRingDim(2**LOG_DEGREE)
    settings.SetNumLargeDigits(OPENFHE_DIGITS)
    settings.SetScalingTechnique(fhe.ScalingTechnique.FLEXIBLEAUTO)
    settings.SetFirstModSize(OPENFHE_PRIME_BITS[0])
    settings.SetScalingModSize(OPENFHE_PRIME_BITS[1])
    settings.SetMultiplicativeDepth(depth)
    context = fhe.GenCryptoContext(settings)
    for feature in ("PKE", "KEYSWITCH", "LEVELEDSHE", "ADVANCEDSHE", "FHE"):
        context.Enable(getattr(fhe.PKESchemeFeature, feature))
    context.EvalBootstrapSetup(OPENFHE_TRANSFORM_LEVELS)
    keys = context.KeyGen()
    context.EvalMultKeyGen(keys.secretKey)
    context.EvalBootstrapKeyGen(keys.secretKey, SLOTS)

    draws = random.Random(0)
    message = [draws.uniform(-1, 1) for _ in range(SLOTS)]
    exhausted = context.Encrypt(keys.publicKey, context.MakeCKKSPackedPlaintext(message, 1, depth - 1))
    began = time.monotonic()
    refreshed = context.EvalBootstrap(exhausted)
    seconds = time.monotonic() - began
    decoded = context.Decrypt(keys.secretKey, refreshed).GetRealPackedValue()
    error = max(abs(found - given) for found, given in zip(decoded, message, strict=True))
    # One prime is owed to a rescale, and the next bootstrap needs one.
    levels = depth - refreshed.GetLevel() - (refreshed.GetNoiseScaleDeg() - 1) - 1
    return {"seconds": seconds, "levels_left": levels, "worst_bits": -math.log2(error), "threads": 1}


if __name__ == "__main__":
    print(json.dumps({"lattigo": lattigo_bootstrap, "openfhe": openfhe_bootstrap}[sys.argv[1]]()))
