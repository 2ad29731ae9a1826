## @file
#  The modules that only the SEV-SNP firmware has.
##

[Components]
  OvmfPkg/Sec/SecMain.inf {
    <LibraryClasses>
      NULL|MdeModulePkg/Library/LzmaCustomDecompressLib/LzmaCustomDecompressLib.inf
  }
  MdeModulePkg/Core/Pei/PeiMain.inf
  MdeModulePkg/Universal/PCD/Pei/Pcd.inf {
    <LibraryClasses>
      PcdLib|MdePkg/Library/BasePcdLibNull/BasePcdLibNull.inf
  }
  OvmfPkg/PlatformPei/PlatformPei.inf
  UefiCpuPkg/CpuMpPei/CpuMpPei.inf
  MdeModulePkg/Core/DxeIplPeim/DxeIpl.inf

  # Reserves the page of the hash table.
  OvmfPkg/AmdSev/SecretPei/SecretPei.inf

  UefiCpuPkg/CpuDxe/CpuDxe.inf
  MdeModulePkg/Universal/SecurityStubDxe/SecurityStubDxe.inf

  # Validates the remaining RAM, and tells the kernel where the secrets and CPUID pages are.
  OvmfPkg/AmdSevDxe/AmdSevDxe.inf {
    <LibraryClasses>
      PciLib|MdePkg/Library/BasePciLibCf8/BasePciLibCf8.inf
  }

  AnchoritePkg/Boot.inf {
    <BuildOptions>
      GCC:*_*_*_CC_FLAGS = -Werror -DANCHORITE_SNP
  }
