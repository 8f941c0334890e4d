//! Runs a compiled Relax library through `tvm-ffi`.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use half::f16;
use quantfuzz::Array;
use tvm_ffi::{Any, AnyView, CPUNDAlloc, DLDataType, DLDataTypeExt, DLDevice, DLDeviceType, Module, Tensor};

/// The arguments of `vm_initialization`: the CPU, its number, and the pooled allocator.
const ON_THE_CPU: (i64, i64, i64) = (1, 0, 2);

/// TVM's errors cannot cross threads, so they become text.
fn ffi<T>(result: tvm_ffi::Result<T>) -> Result<T> {
    result.map_err(|error| anyhow!("TVM: {}", error.message()))
}

trait Element: Copy + Into<f64> {
    fn nearest(value: f64) -> Self;
}

macro_rules! elements {
    ($($ty:ty),*) => {$(
        impl Element for $ty {
            fn nearest(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

elements!(u8, i8, u16, i16, i32, f32, f64);

impl Element for f16 {
    fn nearest(value: f64) -> Self {
        Self::from_f64(value)
    }
}

/// Calls a generic function with the type that has this name.
macro_rules! with_type {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            "uint8" => $function::<u8>($($argument),*),
            "int8" => $function::<i8>($($argument),*),
            "uint16" => $function::<u16>($($argument),*),
            "int16" => $function::<i16>($($argument),*),
            "int32" => $function::<i32>($($argument),*),
            "float16" => $function::<f16>($($argument),*),
            "float32" => $function::<f32>($($argument),*),
            "float64" => $function::<f64>($($argument),*),
            other => bail!("a tensor of {other} cannot be read"),
        }
    };
}

fn tensor(Array { dtype, shape, values }: &Array) -> Result<Tensor> {
    fn write<T: Element>(tensor: &mut Tensor, values: &[f64]) {
        // SAFETY: the tensor is new, contiguous, and has `numel` elements of type `T`.
        let elements = unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr_mut().cast::<T>(), tensor.numel()) };
        elements.iter_mut().zip(values).for_each(|(element, value)| *element = T::nearest(*value));
    }
    let shape: Vec<_> = shape.iter().map(|size| *size as i64).collect();
    let (element, cpu) = (ffi(DLDataType::try_from_str(dtype))?, DLDevice::new(DLDeviceType::kDLCPU, 0));
    let mut tensor = Tensor::from_nd_alloc(CPUNDAlloc {}, &shape, element, cpu);
    with_type!(dtype.as_str(), write(&mut tensor, values));
    Ok(tensor)
}

fn arrays(result: Any) -> Result<Vec<Array>> {
    fn read<T: Element>(tensor: &Tensor) -> Vec<f64> {
        // SAFETY: the VM's results are contiguous and on the CPU, and `T` is this one's type.
        let elements = unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast::<T>(), tensor.numel()) };
        elements.iter().map(|element| (*element).into()).collect()
    }
    let Some(tensor) = result.try_as::<Tensor>() else {
        let parts = ffi(tvm_ffi::Array::<Any>::try_from(result))?;
        return Ok(parts.iter().map(arrays).collect::<Result<Vec<_>>>()?.concat());
    };
    let dtype = DLDataTypeExt::to_string(&tensor.dtype()).as_str().to_string();
    let values = with_type!(dtype.as_str(), read(&tensor));
    Ok(vec![Array { dtype, shape: tensor.shape().iter().map(|size| *size as usize).collect(), values }])
}

pub fn run(library: &Path, inputs: &[Array]) -> Result<Vec<Array>> {
    // Loading the runtime registers the VM, which the library needs.
    let _runtime = ffi(Module::load_from_file(env!("TVM_RUNTIME")))?;
    let library = ffi(Module::load_from_file(std::path::absolute(library)?.to_string_lossy()))?;
    let vm: Module = ffi(library.get_function("vm_load_executable").and_then(|load| load.call_tuple(())?.try_into()))?;
    ffi(vm.get_function("vm_initialization").and_then(|initialize| initialize.call_tuple(ON_THE_CPU)))?;
    let tensors = inputs.iter().map(tensor).collect::<Result<Vec<_>>>()?;
    let arguments: Vec<_> = tensors.iter().map(AnyView::from).collect();
    arrays(ffi(vm.get_function("main").and_then(|main| main.call_packed(&arguments)))?)
}
