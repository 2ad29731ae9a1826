//! What can go wrong in a Nitro enclave alone. AWS documents little of the machine, so each message
//! names what was expected of it.

/// A failure after which the enclave stops.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum EnclaveError {
    #[error("the loader's memory map is malformed, or has no RAM")]
    MemoryMap,
    #[error("the command line is longer than 2047 bytes")]
    CommandLineTooLong,
    #[error("the command line has a virtio_mmio.device that is not SIZE@ADDRESS:INTERRUPT")]
    DeviceMalformed,
    #[error("the command line puts a device in RAM")]
    DeviceInRam,
    #[error("the command line has more than 16 devices")]
    TooManyDevices,
    #[error("the command line names no {0} that speaks virtio-mmio, version 1 or 2")]
    NoDevice(&'static str),
    #[error("the {0} refused its set-up")]
    SetUpRefused(&'static str),
    #[error("no I/O APIC at 0xfec00000 has a pin {0}")]
    NoInterruptPin(u8),
    #[error("the enclave has neither kvmclock nor a PIT that runs")]
    NoClock,

    #[error("the vsock device returned a buffer that it was not given")]
    VsockUnknownBuffer,
    #[error("the vsock device gave a packet an impossible length")]
    VsockPacketLength,
    #[error("the parent claims to have read more than it was sent")]
    VsockCredit,
    #[error("the parent has closed the link; an enclave runs only as long as `anchorite launch`")]
    LinkClosed,
    #[error("nitro-cli did not answer the heartbeat on vsock port 9000")]
    NoHeartbeat,
    #[error(
        "nothing listens on the parent's vsock port {0}; start the enclave with `anchorite launch`"
    )]
    NoLauncher(u32),
    #[error("the parent sent a message of the wrong kind")]
    MessageKind,
    #[error("the parent sent a message that is too long")]
    MessageTooLong,
}
