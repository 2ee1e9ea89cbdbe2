const { pbkdf2 } = require("crypto");

pbkdf2("secret", "salt", 6e6, 64, "sha512", () => setTimeout(() => console.log("done"), 5000));
