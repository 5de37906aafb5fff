"""The patches for saving, loading and exporting."""

from .._patching.lifetimes import FIRST_MODE, IMPORT, Group
from . import aot_inductor, archive, folders, loading, programs, safetensors_files, saving

_PT2 = "torch.export.pt2_archive._package"
_DCP = "torch.distributed.checkpoint.state_dict_saver"

# fmt: off
PATCHES = [
    Group(IMPORT, "A checkpoint with placeholders loads only in a mode.", {
        "torch.serialization:_load": loading.load,
    }, "torch:load"),
    Group(IMPORT, "So does such an archive, and one for CUDA resumes a mode to load.", {
        f"{_PT2}:_load_exported_programs": archive.load_programs,
    }, f"{_PT2}:load_pt2"),
    Group(FIRST_MODE, "Hook: storages are loaded as fake ones.", {
        "torch.serialization:": loading.register_package,
    }),
    Group(FIRST_MODE, "Saving and loading move storages, and read into them.", {
        "torch:UntypedStorage.cpu": saving.storage_cpu,
        "torch:UntypedStorage.cuda": loading.storage_cuda,
        "torch:UntypedStorage.to": loading.storage_to,
        "torch:UntypedStorage._set_from_file": loading.set_from_file,
        "torch._utils:_rebuild_qtensor?": loading.rebuild_quantized,
    }),
    Group(FIRST_MODE, "A checkpoint gets true values, or is not written.", {
        "torch.serialization:save": saving.save_legacy_whole,
        "torch.serialization:_open_zipfile_writer": saving.ZipWriter,
        "torch.serialization:_save": saving.save,
        "torch:UntypedStorage._write_file": saving.write_file,
    }, "torch:save"),
    Group(FIRST_MODE, "A distributed checkpoint is replaced only when all of it is written.", {
        "torch.distributed.checkpoint.filesystem:_FileSystemWriter._write_data":
            folders.write_shards,
    }, f"{_DCP}:save"),
    Group(FIRST_MODE, "The weights are checked before the old ones are deleted.", {
        "transformers.modeling_utils:PreTrainedModel.save_pretrained": folders.save_pretrained,
    }),
    Group(FIRST_MODE, "safetensors reads raw memory.", {
        "safetensors.torch:save_file": safetensors_files.save_file,
        "safetensors.torch:save": safetensors_files.with_real_values,
        "safetensors.torch:_flatten_as_ptr?": safetensors_files.with_real_values,
    }, "safetensors.torch:save_model"),
    Group(FIRST_MODE, "The older ONNX exporter gets real weights.", {
        "torch._C:_jit_pass_onnx_deduplicate_initializers?": saving.deduplicate_initializers,
    }),
    Group(FIRST_MODE, "An archive gets true values, or is not written.", {
        f"{_PT2}:package_pt2": archive.package,
        f"{_PT2}:_package_exported_programs": archive.package_programs,
        f"{_PT2}:_save_raw_tensors?": archive.save_raw,
        f"{_PT2}:TensorProperties.__init__?": archive.properties,
        f"{_PT2}:_get_raw_tensor_bytes?": archive.raw_bytes,
        f"{_PT2}:PT2ArchiveWriter.write_bytes": archive.write_bytes,
    }, "torch.export:save"),
    Group(FIRST_MODE, "An archive's weights load as fake tensors.", {
        f"{_PT2}:_build_file_map": archive.load_raw,
    }, f"{_PT2}:load_pt2"),
    Group(FIRST_MODE, "Export works after a mode, and `restore` leaves programs their weights.", {
        "torch.export._trace:_export": programs.export,
        "torch.export:ExportedProgram.__init__": programs.init,
        "torch.export:ExportedProgram.run_decompositions": programs.run_decompositions,
    }, "torch.export:export"),
    Group(FIRST_MODE, "AOTInductor builds for the mode's GPU, with no toolkit.", {
        "torch._inductor.compile_fx:compile_fx_aot": aot_inductor.compile_graph,
        "torch._inductor:aoti_compile_and_package": aot_inductor.package,
    }, "torch._inductor:aot_compile"),
]
