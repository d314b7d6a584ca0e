"""The processor's limit in float32: a loop of fused multiply-adds that never touches memory."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import torch
from llvmlite import ir

# Enough independent sums to hide an instruction's latency, and few enough to stay in registers.
SUMS, ROUNDS = 12, 4_000_000
LANES = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability(), 4)


def loop_module():
    vector, count = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [vector.as_pointer()]), "loop")
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{LANES}f32")
    entry, body, done = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    places = [builder.gep(function.args[0], [count(index)]) for index in range(SUMS + 1)]
    factor, *starts = (builder.load(place, align=4) for place in places)
    builder.branch(body)
    builder.position_at_end(body)
    counter, sums = builder.phi(count), [builder.phi(vector) for _ in starts]
    following = builder.add(counter, count(1))
    ends = [builder.call(fma, [factor, factor, each]) for each in sums]
    for phi, start, end in zip(
        (counter, *sums), (count(0), *starts), (following, *ends), strict=True
    ):
        phi.add_incoming(start, entry)
        phi.add_incoming(end, body)
    builder.cbranch(builder.icmp_signed("<", following, count(ROUNDS)), body, done)
    builder.position_at_end(done)
    for end, place in zip(ends, places[1:], strict=True):
        builder.store(end, place, align=4)
    builder.ret_void()
    return llvm.parse_assembly(str(module))


def operations_per_second(threads):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )
    engine = llvm.create_mcjit_compiler(loop_module(), machine)
    engine.finalize_object()
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("loop"))
    numbers, laps = torch.ones(threads, SUMS + 1, LANES), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            began = time.perf_counter()
            list(pool.map(loop, [each.data_ptr() for each in numbers]))
            laps.append(time.perf_counter() - began)
    return 2 * LANES * SUMS * ROUNDS * threads / min(laps)


if __name__ == "__main__":
    for threads in sorted({1, torch.get_num_threads()}):
        print(f"{threads} threads: {operations_per_second(threads) / 1e9:.0f} GFLOP/s")
