"""How kernels and their helpers are compiled.

Numba would optimise each helper and make machine code of it, only to inline it and do all that again. Here LLVM sees
a kernel once, with its helpers inside it. So a constant reaches every loop that it bounds, however deep.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import types
from numba.core import codegen, compiler, registry
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from fastcem.backends.cpu.access import CACHE_LINE

Function = TypeVar("Function", bound=Callable[..., Any])

# These are for closures, array expressions and the like, which no kernel has.
_NEEDLESS_PASSES = (
    "InlineClosureLikes",
    "InlineOverloads",
    "InlineInlinables",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "NopythonRewrites",
)


class _HelperLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    _optimize_functions = _HelperLibrary._optimize_functions

    def add_ir_module(self, module: Any) -> None:
        for function in (each for each in module.functions if each.blocks):
            function.attributes.add("noinline")
            if "cpython" in function.name:  # it only unpacks the arguments, and is long
                function.attributes.add("optnone")
            else:
                function.attributes.alignstack = CACHE_LINE  # or each vector that is spilled may straddle two
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(loop_vectorize=False, opt=2)
        passes.run(self._final_module, builder)


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def make_callable(function: Callable[..., Any], signature_of: Callable[..., Any], generate: Callable[..., Any]) -> None:
    """Let kernels call a function. `signature_of` gets the arguments' types, and `generate` writes the call."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            return signature_of(self.context, tuple(map(types.unliteral, kinds)))

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(generate)


def helper(function: Function) -> Function:
    """Let kernels call a function. It is inlined, which keeps vectors in registers."""

    @cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        flags, target = compiler.Flags(), registry.cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
        flags.nrt, flags.error_model = False, "numpy"
        library = _HelperLibrary(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            target.typing_context, target, function, kinds, None, flags, {}, library, _Compiler
        )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    make_callable(function, lambda typing, kinds: compiled(kinds).signature, generate)
    return function
