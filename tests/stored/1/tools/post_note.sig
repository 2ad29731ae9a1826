{
  "version": 1,
  "voucher": {
    "signer": "ed25519:396287d87eabae12e988ea976d01312e3c82ab2d0c4e946f608bf9a03679bc00",
    "level": "tested",
    "manifest": "1fe6362d0c68c76d3c7deab7b9ea9a883e33111a287dbbc344d60dce9f9af45d",
    "code": "8f86d57dc9f96b43057871eaca552f4c518304529f72b68c64703d039411fc7b"
  },
  "signature": "82a0595c837536a25ad27037c6f559cad6bf7df2d20eb43e916242ca7cf033dd41585abeac3581096113bd30263394f02326b6feaf6e08adf476ac75de4d150d"
}
