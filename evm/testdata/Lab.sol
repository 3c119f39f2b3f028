// SPDX-License-Identifier: MIT
pragma solidity ^0.8.20;

// Makes each kind of frame and of call result. To compile it again, in this directory:
// npx solc@0.8.39 --optimize --abi --bin Lab.sol, and keep the two files of Lab.
contract Lab {
    uint256 public total;
    bytes32 public constant symbol = "LAB";
    uint8 public constant decimals = 6;

    event Paid(address indexed to, uint256 value);

    function pay(address payable to) public payable {
        total += msg.value;
        to.transfer(msg.value);
        emit Paid(to, msg.value);
    }

    function payAndFail(address payable to) external payable {
        pay(to);
        revert("header not found");
    }

    function survive(address payable to) external payable {
        try this.payAndFail{value: msg.value}(to) {} catch {}
    }

    function delegate(address payable to) external payable {
        (bool ok,) = address(this).delegatecall(abi.encodeCall(this.pay, (to)));
        require(ok);
    }

    function bequeath(address payable to) external payable {
        new Mayfly{value: msg.value}(to);
    }

    function descend(uint256 depth) external {
        if (depth > 0) this.descend(depth - 1);
    }

    function name() external pure returns (string memory) {
        revert();
    }

    function crash() external pure {
        assembly { invalid() }
    }

    fallback() external {}
}

contract Mayfly {
    constructor(address payable heir) payable {
        selfdestruct(heir);
    }
}
