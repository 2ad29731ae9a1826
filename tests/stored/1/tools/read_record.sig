{
  "version": 1,
  "voucher": {
    "signer": "ed25519:396287d87eabae12e988ea976d01312e3c82ab2d0c4e946f608bf9a03679bc00",
    "level": "formal",
    "manifest": "8b8a8678d871a7684540ab0cf86cfa733b04de1ebd67a1f3bc559772df59fd46",
    "code": "e50cf3b3e5a7c031beb7e38db3473b412940907bec4a58dda9a42dfd72f7f451"
  },
  "signature": "e1d80cd45bada91a17058daa827eb1903d9d01bb5c78ff64036de064e0d026f3d2a3677654445c3c6b240c517ade5bfc5d377fae1c504e6eee103381696a3608"
}
